"""One slide's embeddings, whatever holds them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from sitecal_shared.limits import MAX_BAG_TILES, MAX_WIDTH

Block = NDArray[Any]
# Small enough to stay in a core's cache from reading to summing.
_BLOCK_VALUES = 1 << 18


class BadBag(Exception):
    """Why one bag is unusable, worded to follow the slide's name."""


@dataclass(frozen=True, slots=True)
class Bag:
    tiles: int
    width: int
    recorded: Mapping[str, object]  # what the file says of its extraction
    blocks: Callable[[], Iterator[Block]]  # the tiles in order, a few rows at a time


def bag_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    """Tiles and width. A lone vector is one tile, and a leading batch axis of 1 is ignored."""
    if 0 in shape:
        raise BadBag("no tiles")
    match shape:
        case (width,):
            tiles = 1
        case (tiles, width) | (1, tiles, width):
            pass
        case _:
            raise BadBag(f"an array of shape {shape}, not tiles × width")
    if tiles > MAX_BAG_TILES:
        raise BadBag(f"more than the limit of {MAX_BAG_TILES:,} tiles")
    if width > MAX_WIDTH:
        raise BadBag(f"wider than the limit of {MAX_WIDTH:,}")
    return tiles, width


def row_ranges(tiles: int, width: int) -> Iterator[slice]:
    step = _BLOCK_VALUES // width
    return (slice(start, min(start + step, tiles)) for start in range(0, tiles, step))
