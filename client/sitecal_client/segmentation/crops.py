"""Squares cut from images, and brought to the size that the backbone sees."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from sitecal_client.models.batch import Batch

# Height × width × channels: red, green, blue and, in a store, the mask as 0 or 255.
Picture = NDArray[np.uint8]

CELL = 2  # the decoder gives one row for each square of this many of the backbone's pixels across
ZOOM = 0.3  # the most that a training crop's side departs from the usual, as a logarithm


@dataclass(frozen=True)
class Crops(Batch):
    """`tiles` is T × 3 × H × W, from 0 to 255. Every bag has as many."""

    # [T, 1, H, W]: the share of each pixel that lies in the structure.
    masks: Tensor = field(kw_only=True)

    def row_targets(self, targets: Tensor) -> Tensor:
        """A patient's weight is spread evenly over their cells."""
        inside = thinned(functional.avg_pool2d(self.masks, CELL)).flatten(1)
        weights = targets.sum(dim=1)[self.bag] * self.size / inside.numel()
        return (torch.stack([1 - inside, inside], dim=2) * weights.view(-1, 1, 1)).flatten(0, 1)


def thinned(maps: Tensor) -> Tensor:
    """Neighbouring cells teach much the same, and a sampled output layer is dear."""
    return maps[..., ::2, ::2]


def square(image: Picture, top: int, left: int, side: int) -> Picture:
    """Past its last row and column, the image goes on as in a mirror."""
    part = image[top : top + side, left : left + side]
    if part.shape[:2] == (side, side):
        return part
    return np.pad(part, [(0, side - part.shape[0]), (0, side - part.shape[1]), (0, 0)], "symmetric")


def random_square(image: Picture, side: int, rng: np.random.Generator) -> Picture:
    """Centred anywhere and then moved inside, so that the image's edges are not neglected."""
    size = np.array(image.shape[:2])
    top, left = (rng.integers(size) - side // 2).clip(0, (size - side).clip(min=0))
    return square(image, top, left, side)


def stacked(squares: Sequence[Picture], device: torch.device) -> Tensor:
    """N × side × side × channels on the host, where a GPU can fetch it unaided."""
    shape = (len(squares), *squares[0].shape)
    held = torch.empty(shape, dtype=torch.uint8, pin_memory=device.type == "cuda")
    np.stack(squares, out=held.numpy())
    return held


def shrunk(squares: Tensor, downsample: int, device: torch.device) -> Tensor:
    """From `stacked` to float32 N × channels × H × W on the device."""
    pixels = squares.to(device, non_blocking=True).permute(0, 3, 1, 2).float()
    return functional.avg_pool2d(pixels, downsample)
