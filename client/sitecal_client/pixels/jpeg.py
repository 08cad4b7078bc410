"""What JPEG loses, as tensor arithmetic: halved colour resolution, and rounded cosines."""

import io
from functools import cache

import numpy as np
import scipy.fft
import torch
from PIL import Image, JpegImagePlugin
from torch import Tensor
from torch.nn import functional

_BLOCK = 8
# JFIF's luma and two chromas, from red, green and blue.
_TO_YCC = ((0.299, 0.587, 0.114), (-0.168736, -0.331264, 0.5), (0.5, -0.418688, -0.081312))


def compressed(tiles: Tensor, qualities: Tensor) -> Tensor:
    """Float32 N × 3 × H × W, each tile as if saved at its own quality, from 1 to 100."""
    to_ycc, to_rgb, cosines, tables = _constants(tiles.device)
    height, width = tiles.shape[2:]
    margins = (0, -width % (2 * _BLOCK), 0, -height % (2 * _BLOCK))
    planes = tiles.contiguous().float().sub_(128)
    if any(margins):
        planes = functional.pad(planes, margins, mode="replicate")
    ycc = (to_ycc @ planes.flatten(2)).view(planes.shape)
    steps = tables[qualities - 1]
    luma = _quantised(ycc[:, :1], steps[:, 0], cosines)
    chroma = _quantised(functional.avg_pool2d(ycc[:, 1:], 2), steps[:, 1], cosines)
    ycc = torch.cat([luma, functional.interpolate(chroma, scale_factor=2, mode="bilinear")], dim=1)
    return (to_rgb @ ycc.flatten(2)).view(planes.shape)[..., :height, :width].add_(128)


def _quantised(planes: Tensor, steps: Tensor, cosines: Tensor) -> Tensor:
    count, channels, height, width = planes.shape
    blocks = planes.reshape(count, -1, _BLOCK, width // _BLOCK, _BLOCK).transpose(2, 3)
    spectra = blocks.reshape(count, -1, _BLOCK**2) @ cosines.T
    rounded = spectra.div_(steps[:, None]).round_().mul_(steps[:, None]) @ cosines
    return rounded.view(blocks.shape).transpose(2, 3).reshape(count, channels, height, width)


@cache
def _constants(device: torch.device) -> tuple[Tensor, ...]:
    cosines = scipy.fft.dct(np.eye(_BLOCK), norm="ortho", axis=0)
    tables = [_tables(quality) for quality in range(1, 101)]
    arrays = _TO_YCC, np.linalg.inv(_TO_YCC), np.kron(cosines, cosines), tables
    return tuple(torch.tensor(np.array(one), dtype=torch.float32, device=device) for one in arrays)


def _tables(quality: int) -> list[list[int]]:
    """libjpeg's own, for luma and for chroma, row by row."""
    saved = io.BytesIO()
    Image.new("RGB", (1, 1)).save(saved, "JPEG", quality=quality)
    tables = JpegImagePlugin.JpegImageFile(io.BytesIO(saved.getvalue())).quantization
    return [list(tables[0]), list(tables[1])]
