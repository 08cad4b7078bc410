"""Augmentation of a whole batch, on its device. Tiles are N × 3 × H × W bytes.

Every choice is drawn on the host, so the device is never waited for.
"""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from sitecal_client.pixels.jpeg import compressed
from sitecal_shared.settings.images import AugmentationSettings

QUALITIES, SIGMAS = (50, 100), (0.5, 2.0)
_BLUR_RADIUS = 6  # three times the largest sigma


def augmented(tiles: Tensor, settings: AugmentationSettings, rng: np.random.Generator) -> Tensor:
    return degraded(turned(tiles, rng) if settings.flips else tiles, settings, rng)


def turned(tiles: Tensor, rng: np.random.Generator) -> Tensor:
    """Each square tile under one of its eight symmetries, with any channel of a mask."""
    count, channels, side, _ = tiles.shape
    grid = torch.arange(side * side, device=tiles.device).view(side, side)
    orders = torch.stack([one.rot90(turns) for one in (grid, grid.T) for turns in range(4)])
    places = orders[sent(rng.integers(8, size=count), tiles)]
    places += side * side * torch.arange(count, device=tiles.device).view(-1, 1, 1)
    pixels = tiles.permute(0, 2, 3, 1).reshape(-1, channels).index_select(0, places.flatten())
    return pixels.view(count, side, side, channels).permute(0, 3, 1, 2)


def degraded(tiles: Tensor, settings: AugmentationSettings, rng: np.random.Generator) -> Tensor:
    """Some compressed, and then some blurred."""
    tiles = tiles.clone()
    if len(rows := np.flatnonzero(rng.random(len(tiles)) < settings.jpeg)):
        qualities = rng.integers(*QUALITIES, size=len(rows), endpoint=True)
        chosen = sent(rows, tiles)
        tiles[chosen] = _bytes(compressed(tiles[chosen], sent(qualities, tiles)))
    if len(rows := np.flatnonzero(rng.random(len(tiles)) < settings.blur)):
        sigmas, chosen = rng.uniform(*SIGMAS, len(rows)).astype(np.float32), sent(rows, tiles)
        tiles[chosen] = _bytes(blurred(tiles[chosen], sent(sigmas, tiles)))
    return tiles


def blurred(tiles: Tensor, sigmas: Tensor) -> Tensor:
    """In float32. A Gaussian is one product along the rows and another along the columns."""

    def weights(length: int) -> Tensor:
        places = torch.arange(length, device=tiles.device)
        gaps = (places[:, None] - places).abs()
        bell = torch.exp(-0.5 * (gaps.clamp(max=_BLUR_RADIUS) / sigmas.view(-1, 1, 1, 1)) ** 2)
        return functional.normalize(bell * (gaps <= _BLUR_RADIUS), p=1, dim=3)

    return weights(tiles.shape[2]) @ tiles.float() @ weights(tiles.shape[3]).mT


def sent(values: ArrayLike, like: Tensor) -> Tensor:
    return torch.from_numpy(np.asarray(values)).to(like.device, non_blocking=True)


def _bytes(tiles: Tensor) -> Tensor:
    return tiles.round_().clamp_(0, 255).to(torch.uint8)
