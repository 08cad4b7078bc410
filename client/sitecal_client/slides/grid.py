"""Where a slide's tiles lie, for a tile of a given physical size."""

import math
from dataclasses import dataclass

import numpy as np

from sitecal_client.slides.slide import BadSlide, Box, Slide
from sitecal_shared.arrays import Ints
from sitecal_shared.limits import MAX_GRID_TILES, MAX_READ_PIXELS

# A 10x scan can stand in for a 20x one. Anything coarser would show the encoder only blur.
_MOST_ENLARGEMENT = 2.2


@dataclass(frozen=True)
class Grid:
    """Squares of `side` pixels at `level`, from (x, y) in that level's pixels."""

    mpp: float  # at level 0
    level: int
    downsample: float
    x: int
    y: int
    side: int
    columns: int
    rows: int

    @property
    def side_level0(self) -> int:
        return round(self.side * self.downsample)

    @property
    def box_level0(self) -> Box:
        box = self.x, self.y, self.columns * self.side, self.rows * self.side
        return Box(*(round(part * self.downsample) for part in box))

    def box(self, column: int, row: int) -> Box:
        return Box(self.x + column * self.side, self.y + row * self.side, self.side, self.side)

    def coords(self, cells: Ints) -> Ints:
        """The level-0 (x, y) of each (column, row)."""
        return np.rint((cells * self.side + (self.x, self.y)) * self.downsample).astype(np.int64)


def lay_grid(slide: Slide, *, tile_um: float, pixels: int, assumed_mpp: float | None) -> Grid:
    """From the smallest level at which a tile has the `pixels` across that the encoder takes."""
    if (mpp := slide.mpp() or assumed_mpp) is None:
        given = slide.properties.get("openslide.mpp-x")
        says = f"an impossible {float(given):.4g}" if given else "no"
        raise BadSlide(
            f"it records {says} microns per pixel. Give the scan's true figure with --mpp "
            "(about 0.5 for 20x, 0.25 for 40x)."
        )
    wanted_mpp = tile_um / pixels
    if mpp > wanted_mpp * _MOST_ENLARGEMENT:
        if slide.mpp() is None:
            raise BadSlide(
                f"--mpp {mpp:g} is too coarse, where the encoder needs about {wanted_mpp:.2g}. It "
                "takes microns per pixel, not magnification: about 0.5 for 20x, 0.25 for 40x."
            )
        raise BadSlide(
            f"it is too coarse, at {mpp:.3g} microns per pixel where the encoder needs about "
            f"{wanted_mpp:.2g}. Give the full-resolution scan, or a larger --tile-um."
        )
    level = slide.coarsest_level(wanted_mpp / mpp)
    downsample = slide.downsamples[level]
    side = round(tile_um / (mpp * downsample))
    if side > MAX_READ_PIXELS:
        raise BadSlide(
            f"a tile would be {side:,} pixels wide, and the limit is {MAX_READ_PIXELS:,}. "
            "Check its microns per pixel, or export it with more pyramid levels."
        )
    x, y, width, height = (part / downsample for part in slide.bounds)
    columns, rows = (max(1, math.ceil(round(length) / side)) for length in (width, height))
    if columns * rows > MAX_GRID_TILES:
        raise BadSlide(
            f"it spans {columns * rows:,} tiles, and the limit is {MAX_GRID_TILES:,}. "
            "Check its microns per pixel, or use a larger --tile-um."
        )
    return Grid(mpp, level, downsample, round(x), round(y), side, columns, rows)
