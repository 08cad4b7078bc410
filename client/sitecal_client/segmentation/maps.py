"""An image's probabilities and uncertainty, pixel by pixel."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sitecal_client.models.batch import Batch
from sitecal_client.models.head import Head
from sitecal_client.segmentation.crops import Picture
from sitecal_client.segmentation.stitching import Network, Windows
from sitecal_client.uncertainty.decomposition import each_row
from sitecal_shared.arrays import Flags, Floats, Singles
from sitecal_shared.conformal.masks import MaskCalibration

Map = Literal["probability", "epistemic", "aleatoric", "total"]
# What 255 stands for, in a map as bytes. Two classes leave at most ln 2 nats open.
FULL_SCALE: dict[Map, float] = {
    "probability": 1.0,
    "epistemic": math.log(2),
    "aleatoric": math.log(2),
    "total": math.log(2),
}
_CELLS_AT_ONCE, _PIXELS_AT_ONCE = 2**13, 2**20


@dataclass(frozen=True)
class Maps:
    """Held by cell, and enlarged to the image's pixels a band at a time."""

    cells: dict[Map, Singles]
    cell: int
    height: int
    width: int

    def bands(self, name: Map) -> Iterator[tuple[slice, Floats]]:
        """Some rows of the image, and their values."""
        cells = torch.from_numpy(self.cells[name])
        step = max(_PIXELS_AT_ONCE // (self.cell * self.width), 1)
        for first in range(0, len(cells), step):
            above = min(first, 1)  # with a neighbour on each side, to interpolate towards
            part = cells[None, None, first - above : first + step + 1]
            large = functional.interpolate(part, scale_factor=self.cell, mode="bilinear")[0, 0]
            rows = slice(first * self.cell, min((first + step) * self.cell, self.height))
            own = large[above * self.cell :][: rows.stop - rows.start, : self.width]
            yield rows, own.double().numpy().clip(0, FULL_SCALE[name])

    def as_bytes(self, name: Map) -> Picture:
        levels = np.empty((self.height, self.width), np.uint8)
        for rows, values in self.bands(name):
            levels[rows] = np.rint(values * (255 / FULL_SCALE[name]))
        return levels

    def mask(self, calibration: MaskCalibration | None = None) -> Flags:
        """Without a calibration, the pixels more likely in the structure than not."""
        inside = np.empty((self.height, self.width), np.bool_)
        for rows, values in self.bands("probability"):
            inside[rows] = calibration.mask(values) if calibration else values >= 0.5
        return inside

    def mean(self, name: Map) -> float:
        return float(self.cells[name].mean(dtype=np.float64))


def network_of(head: Head, dtype: torch.dtype = torch.float32) -> Network:
    def features(pixels: Tensor) -> Tensor:
        bag = torch.arange(len(pixels), device=pixels.device)
        rows: Tensor = head.pooling(Batch(pixels.to(dtype), bag, len(pixels)))
        return rows

    return features


@torch.no_grad()
def draw_maps(head: Head, windows: Windows, image: Picture, temperature: float) -> Maps:
    """The decoder's features are blended, so the output layer sees each cell once."""
    parts = []
    for band in windows.bands(network_of(head), image):
        for features in band.flatten(0, 1).split(_CELLS_AT_ONCE):
            found = each_row(head.output.predict(features), temperature, np.zeros(2))
            columns = found.probabilities[:, 1], found.epistemic, found.aleatoric, found.total
            parts.append(np.stack(columns, dtype=np.float32))
    cells = np.concatenate(parts, axis=1).reshape(-1, *windows.grid(image))
    return Maps(dict(zip(FULL_SCALE, cells, strict=True)), windows.cell, *image.shape[:2])
