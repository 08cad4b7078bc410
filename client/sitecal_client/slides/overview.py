"""A small picture of a slide's grid, read in pieces so that it needs no pyramid."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
from PIL import Image

from sitecal_client.slides.grid import Grid
from sitecal_client.slides.slide import Box, Pixels, Slide, Unreadable
from sitecal_client.slides.stored import stored_level
from sitecal_shared.arrays import Flags

# The mask has this many pixels across a tile, whatever the slide's size.
MASK_PIXELS = 8
THUMBNAIL_PIXELS = 1024
_PIECE_PIXELS = 1024


@dataclass(frozen=True)
class Overview:
    pixels: Pixels  # MASK_PIXELS across each tile
    unseen: Flags  # rows × columns: tiles whose part of the overview is damaged
    thumbnail: Image.Image


def read_overview(slide: Slide, grid: Grid, pool: Executor) -> Overview:
    # A small slide is read larger, for its thumbnail's sake.
    zoom = min(max(THUMBNAIL_PIXELS // (MASK_PIXELS * max(grid.columns, grid.rows)), 1), 8)
    across = MASK_PIXELS * zoom
    level = slide.coarsest_level(grid.side * grid.downsample / across)
    ratio = grid.downsample / slide.downsamples[level]
    side = grid.side * ratio
    width, height = slide.sizes[level]
    stored = stored_level(slide, level, [Box(width // 2, height // 2, 64, 64), Box(0, 0, 64, 64)])
    read: Callable[[Box], Pixels] = stored.read if stored else partial(slide.read, level)
    pixels = np.empty((grid.rows * across, grid.columns * across, 3), np.uint8)
    unseen = np.zeros((grid.rows, grid.columns), np.bool_)

    def fill(columns: range, rows: range) -> None:
        left, top = grid.x * ratio + columns.start * side, grid.y * ratio + rows.start * side
        x, y = math.floor(left), math.floor(top)
        exact = left - x, top - y, left - x + len(columns) * side, top - y + len(rows) * side
        target = pixels[
            rows.start * across : rows.stop * across, columns.start * across : columns.stop * across
        ]
        try:
            piece = Image.fromarray(read(Box(x, y, math.ceil(exact[2]), math.ceil(exact[3]))))
        except Unreadable:
            if (longest := max(len(columns), len(rows))) == 1 or longest * side <= 256:
                target[:] = slide.background
                unseen[rows.start : rows.stop, columns.start : columns.stop] = True
            else:
                for part in product(*(_parts(run, -(-longest // 2)) for run in (columns, rows))):
                    fill(*part)
        else:
            size = target.shape[1], target.shape[0]
            target[:] = np.asarray(piece.resize(size, Image.Resampling.BOX, exact, reducing_gap=1))

    step = max(1, int(_PIECE_PIXELS / side))
    pieces = product(_parts(range(grid.columns), step), _parts(range(grid.rows), step))
    list(pool.map(lambda piece: fill(*piece), pieces))
    thumbnail = Image.fromarray(pixels)
    for_mask = np.asarray(thumbnail.reduce(zoom)) if zoom > 1 else pixels
    thumbnail.thumbnail((2 * THUMBNAIL_PIXELS, 2 * THUMBNAIL_PIXELS))
    return Overview(for_mask, unseen, thumbnail)


def _parts(run: range, length: int) -> list[range]:
    return [run[start : start + length] for start in range(0, len(run), length)]
