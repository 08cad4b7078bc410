"""Reading a grid's tiles in parallel, decoding each stored tile once.

The level is read in blocks: its stored tiles on the fast path, and otherwise our own tiles. A block
is read for the first chunk that needs it, and pasted into every tile that it overlaps, in that
chunk or a later one. So threads share no cache and take no lock.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np

from sitecal_client.slides.grid import Grid
from sitecal_client.slides.slide import Box, Pixels, Slide, Unreadable
from sitecal_client.slides.stored import StoredLevel
from sitecal_shared.arrays import Flags, Ints

Allocate = Callable[[tuple[int, ...]], Pixels]
# Long enough that Python's share of a read is small, and short enough to share a chunk out.
_RUN_PIXELS = 1 << 21


@dataclass(frozen=True)
class Chunk:
    """Consecutive tiles. Call `wait` on each chunk in turn before using it."""

    cells: Ints  # (column, row)
    pixels: Pixels  # tiles × side × side × 3
    lost: Flags
    reads: list[Future[None]]

    def wait(self) -> None:
        for read in self.reads:
            read.result()


class TileReader:
    def __init__(self, slide: Slide, grid: Grid, cells: Ints, stored: StoredLevel | None) -> None:
        """`cells` are (column, row), in reading order: row by row, from the left."""
        self._grid, self._cells = grid, cells
        self._numbers = np.full((grid.rows, grid.columns), -1)
        self._numbers[cells[:, 1], cells[:, 0]] = np.arange(len(cells))
        self._lost = np.zeros(len(cells), np.bool_)
        self._read = stored.read if stored else partial(slide.read, grid.level)
        self._blocks = (
            Box(0, 0, stored.tile_width, stored.tile_height) if stored else grid.box(0, 0)
        )
        # OpenSlide interpolates from a region's origin, so it is asked for one tile at a time.
        self._run = max(1, _RUN_PIXELS // (stored.tile_width * stored.tile_height)) if stored else 1

    def chunks(self, pool: Executor, size: int, allocate: Allocate) -> Iterator[Chunk]:
        """Each chunk's reads have been started, so taking chunks early is reading ahead."""
        grid, cells = self._grid, self._cells
        buffers: dict[int, Pixels] = {}
        read_before: set[tuple[int, int]] = set()
        for number, start in enumerate(range(0, len(cells), size)):
            own = np.s_[start : start + size]
            reads = []
            for box in self._runs(cells[own], read_before):
                targets = {}
                for chunk in {tile // size for tile in self._under(box)[2].ravel().tolist()} - {-1}:
                    if chunk not in buffers:
                        length = min(size, len(cells) - chunk * size)
                        buffers[chunk] = allocate((length, grid.side, grid.side, 3))
                    targets[chunk] = buffers[chunk]
                reads.append(pool.submit(self._fill, box, targets, size))
            yield Chunk(cells[own], buffers.pop(number), self._lost[own], reads)

    def _runs(self, cells: Ints, read_before: set[tuple[int, int]]) -> Iterator[Box]:
        """The blocks under these tiles that are still to be read, joined along their rows."""
        grid, (x, y, width, height) = self._grid, self._blocks
        corners = cells * grid.side + (grid.x - x, grid.y - y)
        spans = np.hstack([corners, corners + grid.side - 1]) // (width, height, width, height)
        needed = {
            (row, column)
            for left, top, right, bottom in spans.tolist()
            for row in range(top, bottom + 1)
            for column in range(left, right + 1)
        } - read_before
        read_before |= needed
        runs: list[list[int]] = []
        for row, column in sorted(needed):
            if runs and runs[-1][0] == row and column - runs[-1][1] == runs[-1][2] < self._run:
                runs[-1][2] += 1
            else:
                runs.append([row, column, 1])
        for row, column, length in runs:
            yield Box(x + column * width, y + row * height, length * width, height)

    def _under(self, box: Box) -> tuple[int, int, Ints]:
        """The corner, from the box's own, of the cells that it overlaps; and their tiles, or -1."""
        grid, side = self._grid, self._grid.side
        x, y = box.x - grid.x, box.y - grid.y
        column, row = max(x // side, 0), max(y // side, 0)
        rows, columns = -(-(y + box.height) // side), -(-(x + box.width) // side)
        return column * side - x, row * side - y, self._numbers[row:rows, column:columns]

    def _fill(self, box: Box, chunks: dict[int, Pixels], size: int) -> None:
        left, top, under = self._under(box)
        try:
            pixels = self._read(box)
        except Unreadable:
            if box.width == (width := self._blocks.width):
                self._lost[under[under >= 0]] = True
            else:
                for x in range(box.x, box.x + box.width, width):
                    self._fill(box._replace(x=x, width=width), chunks, size)
            return
        side = self._grid.side
        for y, tiles in zip(count(top, side), under.tolist()):
            low, high = max(-y, 0), min(box.height - y, side)
            for x, first, length, start, stop in _spans(tiles, left, side, box.width, size):
                part = pixels[y + low : y + high, x + start : x + start + length * (stop - start)]
                chunk, place = divmod(first, size)
                target = chunks[chunk][place : place + length, low:high, start:stop]
                target[:] = part.reshape(high - low, length, -1, 3).swapaxes(0, 1)


def _spans(tiles: list[int], left: int, side: int, width: int, size: int) -> list[list[int]]:
    """Neighbours that one copy can fill: the first's x and number, how many, and which columns.

    Each copy hands Python's lock to another thread, and that costs more than the copy.
    """
    spans: list[list[int]] = []
    previous = -1
    for x, tile in zip(count(left, side), tiles):
        columns = [max(-x, 0), min(width - x, side)]
        if previous >= 0 and tile > 0 and tile % size and spans[-1][3:] == columns:
            spans[-1][2] += 1
        elif tile >= 0:
            spans.append([x, tile, 1, *columns])
        previous = tile
    return spans
