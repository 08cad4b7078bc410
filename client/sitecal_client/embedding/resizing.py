"""Resizing a batch of tiles as Pillow would, on their device."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from sitecal_client.encoders.encoder import Preprocessing


def resize(tiles: Tensor, preprocessing: Preprocessing) -> Tensor:
    """From tiles × side × side × 3 bytes to tiles × 3 × pixels × pixels."""
    planes = tiles.permute(0, 3, 1, 2)
    size, kept = preprocessing.before_crop, _crop(preprocessing)
    if planes.shape[-1] != size:
        if tiles.is_cuda:
            return resize_by_products(planes, preprocessing, torch.float16)
        planes = interpolate(planes, size, mode=preprocessing.interpolation, antialias=True)
    return planes[..., kept, kept].contiguous()


def resize_by_products(planes: Tensor, preprocessing: Preprocessing, dtype: torch.dtype) -> Tensor:
    """Resizing is linear, and a GPU multiplies matrices far faster than it gathers neighbours."""
    count, _, side, _ = planes.shape
    weights = _weights(side, preprocessing, planes.device, dtype)
    # Tensor cores need rows in multiples of eight. Padding has no weight.
    padded = planes.new_zeros((count, 3, len(weights), len(weights)), dtype=dtype)
    padded[..., :side, :side] = planes
    across = (padded @ weights).round_().clamp_(0, 255)  # Pillow rounds between its passes too
    return (weights.t() @ across).round_().clamp_(0, 255).to(torch.uint8)


@lru_cache(maxsize=64)
def _weights(
    side: int, preprocessing: Preprocessing, device: torch.device, dtype: torch.dtype
) -> Tensor:
    impulses = torch.eye(-(-side // 8) * 8, side)[None, None]
    size = impulses.shape[2], preprocessing.before_crop
    weights = interpolate(impulses, size, mode=preprocessing.interpolation, antialias=True)
    return weights[0, 0, :, _crop(preprocessing)].contiguous().to(device, dtype)


def _crop(preprocessing: Preprocessing) -> slice:
    margin = (preprocessing.before_crop - preprocessing.pixels) // 2
    return slice(margin, margin + preprocessing.pixels)
