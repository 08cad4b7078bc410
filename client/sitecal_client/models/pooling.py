"""What every pooling offers, and the weighted mean that most of them are."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from sitecal_client.models.batch import Batch, Grouping
from sitecal_client.models.ops import Ops
from sitecal_shared.settings.heads import WidthSettings

# Bags are pooled by one [bags, tiles] matrix product, which is fast and, unlike a scattered sum
# on a GPU, repeatable. Its cost grows with the square of the bags, so it takes this many at most.
BAGS_AT_ONCE = 64


def hidden_width(settings: WidthSettings, width: int) -> int:
    """TRUECAM's 512 for embeddings of 768 or wider, and narrower in proportion below."""
    return settings.hidden or min(512, max(64, 32 * round(width / 48)))


class Pooling(nn.Module, ABC):
    """Turns each bag into one float32 vector of `features` numbers."""

    features: int

    @abstractmethod
    def forward(self, batch: Batch) -> Tensor:
        """[size, features]. Shapes may depend on the batch's shapes and `grouping` alone."""

    def grouping(self, batch: Batch) -> Grouping:
        """What a pass needs to know of the bags' lengths. Only this may read them on the host."""
        return ()

    @abstractmethod
    def pool_pieces(self, pieces: Iterable[Batch]) -> Tensor:
        """[1, features], for one bag whose tiles are too many to hold at once."""

    def pool_with_loss(self, batch: Batch, targets: Tensor) -> tuple[Tensor, Tensor | float]:
        """For training: `forward`, and whatever the pooling adds to the loss."""
        return self(batch), 0.0

    def attention(self, pieces: Iterable[Tensor]) -> Tensor | None:
        """[T], summing to 1: each tile's share of one bag. None if the pooling has no attention."""
        return None

    def hidden_layers(self) -> Sequence[nn.Linear | nn.Conv2d]:
        """The matrices on the way to the pooled vector, which a spectral bound applies to."""
        return [module for module in self.modules() if isinstance(module, nn.Linear)]

    def tile_features(self, tiles: Tensor) -> Tensor | None:
        """Float32 [T, features]: each tile as a bag of its own. None if that means nothing."""
        return None


class WeightedPooling(Pooling):
    """The mean of a value for each tile, weighted by the softmax of a score for each tile."""

    @abstractmethod
    def encode(self, tiles: Tensor, ops: Ops) -> tuple[Tensor, Tensor]:
        """Values [T, features] and float32 scores [T]."""

    def forward(self, batch: Batch) -> Tensor:
        return weighted_means(*self.encode(batch.tiles, batch.ops), batch)

    def tile_features(self, tiles: Tensor) -> Tensor:
        return self.encode(tiles, Ops())[0].float()

    def pool_pieces(self, pieces: Iterable[Batch]) -> Tensor:
        means, masses = [], []
        for piece in pieces:
            values, scores = self.encode(piece.tiles, Ops())
            means.append(scores.softmax(0) @ values.float())
            masses.append(scores.logsumexp(0))
        return torch.stack(masses).softmax(0)[None] @ torch.stack(means)


def weighted_means(values: Tensor, scores: Tensor, batch: Batch) -> Tensor:
    if batch.size <= BAGS_AT_ONCE:
        return _weighted_means(values, scores, batch.bag, range(batch.size))
    firsts = range(0, batch.size, BAGS_AT_ONCE)
    groups = [range(first, min(first + BAGS_AT_ONCE, batch.size)) for first in firsts]
    group_of_tile = batch.bag.clamp(max=batch.size - 1) // BAGS_AT_ONCE
    lengths = group_of_tile.bincount().tolist()
    split = (tensor.split(lengths) for tensor in (values, scores, batch.bag))
    return torch.cat([_weighted_means(*part) for part in zip(*split, groups, strict=True)])


def _weighted_means(values: Tensor, scores: Tensor, bag: Tensor, bags: range) -> Tensor:
    if len(bags) == 0:
        return values.float()
    numbers = torch.arange(bags.start, bags.stop, device=bag.device)
    weights = torch.where(bag == numbers[:, None], scores, -torch.inf).softmax(1)
    return (weights.to(values.dtype) @ values).float()
