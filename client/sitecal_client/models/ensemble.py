"""Several heads as one: their pooled vectors lie side by side, and each output reads its own."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn

from sitecal_client.models.batch import Batch, Grouping
from sitecal_client.models.ops import Ops
from sitecal_client.models.outputs.output import Belief, Output, log_mean_softmax
from sitecal_client.models.pooling import Pooling
from sitecal_shared.arrays import Singles


class Poolings(Pooling):
    def __init__(self, members: Sequence[Pooling]) -> None:
        super().__init__()
        self.members, self._registered = tuple(members), nn.ModuleList(members)
        self.features = sum(member.features for member in members)

    def forward(self, batch: Batch) -> Tensor:
        return torch.cat([member(batch) for member in self.members], dim=1)

    def grouping(self, batch: Batch) -> Grouping:
        return self.members[0].grouping(batch)

    def pool_pieces(self, pieces: Iterable[Batch]) -> Tensor:
        pieces = list(pieces)  # each member reads them
        return torch.cat([member.pool_pieces(pieces) for member in self.members], dim=1)

    def pool_with_loss(self, batch: Batch, targets: Tensor) -> tuple[Tensor, Tensor | float]:
        results = [member.pool_with_loss(batch, targets) for member in self.members]
        pooled, losses = zip(*results, strict=True)
        return torch.cat(pooled, dim=1), sum(losses) / len(losses)

    def tile_features(self, tiles: Tensor) -> Tensor | None:
        each = (member.tile_features(tiles) for member in self.members)
        features = [own for own in each if own is not None]
        return torch.cat(features, dim=1) if features else None

    def attention(self, pieces: Iterable[Tensor]) -> Tensor | None:
        pieces = list(pieces)
        each = (member.attention(pieces) for member in self.members)
        shares = [share for share in each if share is not None]
        return torch.stack(shares).mean(0) if shares else None

    def hidden_layers(self) -> Sequence[nn.Linear | nn.Conv2d]:
        return [layer for member in self.members for layer in member.hidden_layers()]


class Outputs(Output):
    """Each member is trained on its own loss. Their probabilities are averaged."""

    def __init__(self, members: Sequence[Output]) -> None:
        super().__init__()
        self.members, self._registered = tuple(members), nn.ModuleList(members)
        self.fits_locally, self.spectral_bound = members[0].fits_locally, members[0].spectral_bound

    def forward(self, features: Tensor) -> Tensor:
        return log_mean_softmax(torch.stack([out(own) for out, own in self._shared(features)], 1))

    def loss(self, features: Tensor, targets: Tensor, ops: Ops) -> Tensor:
        losses = [member.loss(own, targets, ops) for member, own in self._shared(features)]
        return torch.stack(losses).mean()

    def predict(self, features: Tensor) -> Belief:
        beliefs = [member.predict(own) for member, own in self._shared(features)]
        draws = [one.logits[:, None] if one.draws is None else one.draws for one in beliefs]
        distances = [one.distance for one in beliefs if one.distance is not None]
        return Belief(
            log_mean_softmax(torch.stack([one.logits for one in beliefs], dim=1)),
            torch.cat(draws, dim=1),
            torch.stack(distances).mean(0) if distances else None,
            averaged=all(one.averaged or one.draws is None for one in beliefs),
        )

    def posterior(self, features: Tensor, weights: Tensor) -> dict[str, Singles]:
        return {
            f"{number}.{name}": array
            for number, (member, own) in enumerate(self._shared(features))
            for name, array in member.posterior(own, weights).items()
        }

    def load_posterior(self, posterior: Mapping[str, Singles]) -> None:
        for number, member in enumerate(self.members):
            own = (name for name in posterior if name.startswith(f"{number}."))
            member.load_posterior({name.partition(".")[2]: posterior[name] for name in own})

    def _shared(self, features: Tensor) -> Iterator[tuple[Output, Tensor]]:
        return zip(self.members, features.chunk(len(self.members), dim=1), strict=True)
