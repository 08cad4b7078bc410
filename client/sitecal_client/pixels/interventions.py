"""Interventions on the style of pixels: on their stains, and on a backbone's first features.

Nothing here reads a tensor on the host.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from sitecal_client.models.batch import Batch
from sitecal_client.models.head import Head
from sitecal_client.models.ops import Noise
from sitecal_client.pixels import stains
from sitecal_client.pixels.normalisation import Statistics, batch_norms
from sitecal_shared.settings.adaptation import AdaptationSettings

# How far a random laboratory departs: in each stain's strength, as a logarithm, and its level.
STRENGTH, LEVEL = 0.25, 0.05
# One tile in this many is also seen as it was, for the causal loss.
PAIRED = 4


@dataclass(frozen=True)
class StainInterventions:
    """They teach a backbone to ignore style."""

    swaps: bool
    consistency_weight: float

    @classmethod
    def of(cls, settings: AdaptationSettings) -> Self | None:
        chosen = settings.interventions, settings.consistency_weight
        return cls(*chosen) if settings.intervenes else None

    @property
    def key(self) -> tuple[object, ...]:
        return self.swaps, self.consistency_weight

    def loss(self, head: Head, batch: Batch, targets: Tensor) -> Tensor:
        """The head's own loss, and the causal loss. Each tile has as many rows, in a run."""
        noise, count = batch.ops.noise, len(batch.tiles)
        assert noise is not None
        pairs = -(-count // PAIRED) if self.consistency_weight else 0
        if self.swaps:
            tiles = torch.cat([restained(batch.tiles, noise), batch.tiles[:pairs]])
            changed = slice(count)
        else:
            tiles = torch.cat([batch.tiles, restained(batch.tiles[:pairs], noise)])
            changed = slice(count, None)
        with restyled_features(head, noise, changed):
            latent = head.pooling(replace(batch, tiles=tiles))
        weights, each = batch.row_targets(targets), len(latent) // len(tiles)
        count, pairs = count * each, pairs * each
        loss = head.output.loss(latent[:count], weights, batch.ops)
        if pairs:
            both = head.output(torch.cat([latent[:pairs], latent[count:]]))
            first, second = both.log_softmax(dim=1).chunk(2)
            divergence = ((first.exp() - second.exp()) * (first - second)).sum(dim=1) / 2
            loss = loss + self.consistency_weight * divergence.mean() * weights.sum()
        return loss


def restained(tiles: Tensor, noise: Noise) -> Tensor:
    """Each in the next tile's mix of stains or a random laboratory's, as a coin falls.

    Swaps alone never vary the style that a whole site shares.
    """
    amounts = stains.amounts(tiles)
    uniform = (noise((len(tiles), 7, 1, 1)).float() + 0.5) / 128 - 1
    gain, shift = (STRENGTH * uniform[:, :3]).exp(), LEVEL * uniform[:, 3:6]
    own = amounts.mean(dim=(2, 3), keepdim=True)
    # How much stain there is says what the tissue is. Only the proportions are swapped.
    other, strength = own.roll(1, dims=0), own.norm(dim=1, keepdim=True)
    swap = other * strength / strength.roll(1, dims=0).clamp(min=1e-3) - own
    swapped = uniform[:, 6:] < 0
    gain, shift = torch.where(swapped, 1, gain), torch.where(swapped, swap, shift)
    return stains.coloured(torch.addcmul(shift, amounts, gain)).to(tiles.dtype)


@contextmanager
def restyled_features(head: nn.Module, noise: Noise, rows: slice) -> Iterator[None]:
    """These rows' first feature maps move part of the way to the mean of the next row's."""

    def restyle(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
        (maps,) = inputs
        own = maps.detach().mean(dim=(2, 3), keepdim=True)
        share = torch.zeros_like(own[:, :1])
        share[rows] = noise(tuple(share[rows].shape)) / 512
        return maps + share * (own.roll(1, dims=0) - own)

    owners = (
        one for one in head.modules() if any(isinstance(c, Statistics) for c in one.children())
    )
    firsts = [layer for owner in owners for layer in batch_norms(owner)[:1]]
    hooks = [layer.register_forward_pre_hook(restyle) for layer in firsts]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()
