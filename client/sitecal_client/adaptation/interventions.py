"""Interventions on style: shift all of a bag's tiles so that their mean style is another's.

Nothing here reads a tensor on the host, so a CUDA graph can replay it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sitecal_client.models.batch import Batch
from sitecal_client.models.head import Head
from sitecal_client.models.ops import Noise
from sitecal_shared.settings.adaptation import AdaptationSettings
from sitecal_shared.style import StyleSpace


class Styles:
    """The style encoder. Content is whatever it does not see."""

    def __init__(self, space: StyleSpace, device: torch.device) -> None:
        self._centre, self._directions, self._spreads = (
            torch.tensor(array, dtype=torch.float32, device=device)
            for array in (space.centre, space.directions, np.sqrt(space.variances))
        )

    def __len__(self) -> int:
        return len(self._spreads)

    def of(self, means: Tensor) -> Tensor:
        return (means - self._centre) @ self._directions

    def of_random_sites(self, standard_normal: Tensor) -> Tensor:
        return standard_normal * self._spreads

    def shifts(self, own: Tensor, targets: Tensor) -> Tensor:
        return (targets - own) @ self._directions.T

    def intervened(self, batch: Batch, rng: np.random.Generator) -> list[Batch]:
        """Four times over: twice to other local patients' styles, and twice to random sites',
        since swaps alone never vary the style that a whole site shares."""
        bags = _Bags(batch)
        own = self.of(bags.means())
        targets = [
            *(own[rng.permutation(batch.size).tolist()] for _ in range(2)),
            *self.of_random_sites(own.new_tensor(rng.standard_normal((2, *own.shape)))),
        ]
        return [bags.shifted(self.shifts(own, target)) for target in targets]


@dataclass(frozen=True, eq=False)
class TrainingInterventions:
    """They teach a head to ignore style."""

    styles: Styles
    swaps: bool
    consistency_weight: float
    # Equal for any two that do the same.
    key: tuple[object, ...]

    @classmethod
    def of(
        cls, space: StyleSpace | None, settings: AdaptationSettings, device: torch.device
    ) -> Self | None:
        if space is None or not len(space.variances) or not settings.intervenes:
            return None
        chosen = settings.interventions, settings.consistency_weight
        arrays = space.centre, space.directions, space.variances
        return cls(Styles(space, device), *chosen, (*chosen, *(a.tobytes() for a in arrays)))

    def loss(self, head: Head, batch: Batch, targets: Tensor) -> Tensor:
        """The head's own loss on restyled bags, and the causal loss."""
        assert batch.ops.noise is not None
        bags = _Bags(batch)
        means = bags.means()
        own = self.styles.of(means)
        shifts = self.styles.shifts(own, self._other_styles(own, batch.ops.noise))
        loss = head.loss(bags.shifted(shifts) if self.swaps else batch, targets)
        if self.consistency_weight:
            disagreement = _disagreement(head, means, means + shifts)
            loss = loss + self.consistency_weight * (disagreement * targets.sum(dim=1)).sum()
        return loss

    def _other_styles(self, own: Tensor, noise: Noise) -> Tensor:
        """The next bag's or a random site's, as a coin falls."""
        uniform = (noise((len(own), len(self.styles) + 1)).float() + 0.5) / 256
        # CUDA compiles ndtri when it is first called, and ships erfinv ready made.
        drawn = self.styles.of_random_sites(2**0.5 * torch.erfinv(2 * uniform[:, 1:] - 1))
        return torch.where(uniform[:, :1] < 0.5, own.roll(1, dims=0), drawn)


class _Bags:
    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        bags = torch.arange(batch.size, device=batch.bag.device)
        self._members = (batch.bag == bags[:, None]).to(batch.tiles.dtype)

    def means(self) -> Tensor:
        counts = self._members.sum(dim=1, keepdim=True, dtype=torch.float32)
        return (self._members @ self._batch.tiles).float() / counts.clamp(min=1)

    def shifted(self, shifts: Tensor) -> Batch:
        tiles = self._batch.tiles
        if len(shifts) == 1:  # no product is needed, since padding may shift too
            return self._batch.with_tiles(tiles + shifts.to(tiles.dtype))
        return self._batch.with_tiles(torch.addmm(tiles, self._members.T, shifts.to(tiles.dtype)))


def _disagreement(head: Head, seen: Tensor, restyled: Tensor) -> Tensor | float:
    """The symmetric KL divergence, on each bag's mean tile: a second pass over whole bags would
    double the cost of training. Zero for a pooling that cannot read a tile alone."""
    features = head.pooling.tile_features(torch.cat([seen, restyled]))
    if features is None:
        return 0.0
    first, second = head.output(features).log_softmax(dim=1).chunk(2)
    divergence: Tensor = ((first.exp() - second.exp()) * (first - second)).sum(dim=1) / 2
    return divergence
