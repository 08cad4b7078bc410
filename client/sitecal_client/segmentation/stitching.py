"""An image of any size through a model with a fixed window, a band of windows at a time.

Windows overlap, and each counts for less towards its edges, where it sees least.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sitecal_client.segmentation.crops import CELL, Picture, shrunk, square, stacked

_PIXELS_AT_ONCE = {"cuda": 2**23, "cpu": 2**17}

# From N × 3 × side × side to a row for each cell, window by window.
Network = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Windows:
    side: int  # in the backbone's pixels
    downsample: int
    device: torch.device
    overlap: float = 0.5

    @property
    def cell(self) -> int:
        """Across one cell, in the image's pixels."""
        return CELL * self.downsample

    def grid(self, image: Picture) -> tuple[int, int]:
        return -(-image.shape[0] // self.cell), -(-image.shape[1] // self.cell)

    def bands(self, network: Network, image: Picture) -> Iterator[Tensor]:
        """Blended rows × columns × features, from the top. Only one band is ever held."""
        span, (height, width) = self.side // CELL, self.grid(image)
        tops, lefts = self._starts(height), self._starts(width)
        down, across = self._shares(tops), self._shares(lefts)
        unfinished = None
        for top, following, vertical in zip(tops, [*tops[1:], height], down, strict=True):
            band = None
            windows = self._windows(network, image, top, lefts)
            for left, horizontal, window in zip(lefts, across, windows, strict=True):
                if band is None:
                    band = window.new_zeros(span, max(width, span), window.shape[2])
                band[:, left : left + span].addcmul_(window, horizontal[:, None])
            assert band is not None
            band *= vertical[:, None, None]
            if unfinished is not None:
                band[: len(unfinished)] += unfinished
            unfinished = band[following - top :]
            yield band[: following - top, :width]

    def _windows(
        self, network: Network, image: Picture, top: int, lefts: list[int]
    ) -> Iterator[Tensor]:
        at_once = max(_PIXELS_AT_ONCE[self.device.type] // self.side**2, 1)
        span, side = self.side // CELL, self.side * self.downsample
        for first in range(0, len(lefts), at_once):
            some = lefts[first : first + at_once]
            squares = [square(image, top * self.cell, left * self.cell, side) for left in some]
            pixels = shrunk(stacked(squares, self.device), self.downsample, self.device)
            yield from network(pixels[:, :3]).view(len(some), span, span, -1)

    def _starts(self, cells: int) -> list[int]:
        span = self.side // CELL
        room = max(cells - span, 0)
        steps = math.ceil(room / int(span * (1 - self.overlap)))
        return [int(start) for start in np.linspace(0, room, steps + 1).round()]

    def _shares(self, starts: list[int]) -> Tensor:
        """windows × cells: each window's share of its cells. A cell's shares add up to 1."""
        span = self.side // CELL
        bell = np.sin(np.pi * (np.arange(span) + 0.5) / span) ** 2
        places = np.add.outer(starts, np.arange(span))
        totals = np.bincount(places.ravel(), np.tile(bell, len(starts)))
        return torch.tensor(bell / totals[places], dtype=torch.float32, device=self.device)
