"""Pixels as amounts of haematoxylin, eosin and a remainder. Tiles are N × 3 × H × W, 0 to 255."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

NAMES = ("haematoxylin", "eosin", "remainder")
# The optical densities of Ruifrok and Johnston (2001), by red, green and blue.
_HAEMATOXYLIN, _EOSIN = (0.65, 0.70, 0.29), (0.07, 0.99, 0.11)


def amounts(tiles: Tensor) -> Tensor:
    """Float32, with a channel for each of `NAMES`."""
    density = torch.log((tiles.float() + 1) / 256).neg_()
    return mixed(_matrices(tiles.device)[1], density)


def coloured(stains: Tensor) -> Tensor:
    """The inverse of `amounts`."""
    density = mixed(_matrices(stains.device)[0], stains)
    return (256 * torch.exp(-density) - 1).clamp(0, 255)


def mixed(matrix: Tensor, tiles: Tensor) -> Tensor:
    """Each pixel's channels times `matrix`. It is quickest with the channels last in memory."""
    return (tiles.permute(0, 2, 3, 1) @ matrix).permute(0, 3, 1, 2)


@cache
def _matrices(device: torch.device) -> tuple[Tensor, Tensor]:
    pair = torch.tensor([_HAEMATOXYLIN, _EOSIN])
    stains = functional.normalize(torch.cat([pair, torch.linalg.cross(*pair)[None]]))
    return stains.to(device), stains.inverse().to(device)
