"""Which rows of the bag store make up a batch."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from sitecal_client.models.pooling import BAGS_AT_ONCE
from sitecal_shared.arrays import Ints


@dataclass(frozen=True)
class Selection:
    rows: Ints
    bag: Ints
    size: int

    def padded(self) -> Self:
        """At most 8 lengths for each doubling, since each new length has a set-up cost."""
        length = len(self.rows)
        extra = -length % max(64, 2 ** (length.bit_length() - 4))
        rows = np.concatenate([self.rows, np.full(extra, self.rows[-1])])
        return type(self)(rows, np.concatenate([self.bag, np.full(extra, self.size)]), self.size)

    def pieces(self, most_tiles: int) -> Iterator[Self]:
        for first in range(0, len(self.rows), most_tiles):
            piece = slice(first, first + most_tiles)
            yield type(self)(self.rows[piece], self.bag[piece], self.size)


def positions(counts: Ints) -> Ints:
    """[2, 3] gives [0, 1, 0, 1, 2]."""
    firsts: Ints = (counts.cumsum() - counts).repeat(counts)
    return np.arange(len(firsts)) - firsts


def select(
    starts: Ints, lengths: Ints, most: int | None, rng: np.random.Generator | None
) -> Selection:
    """At most `most` distinct tiles of each bag: evenly spaced or, with `rng`, at random."""
    taken = capped(lengths, most)
    if len(taken) == 1 and taken[0] == lengths[0]:  # a GPU would outrun the general case
        return Selection(np.arange(starts[0], starts[0] + taken[0]), np.zeros(taken, np.int64), 1)
    rows, cut = starts.repeat(taken) + positions(taken), taken < lengths
    if most is not None and cut.any():
        rows[cut.repeat(taken)] = (
            starts[cut, None] + _spread(lengths[cut, None], most, rng)
        ).ravel()
    return Selection(rows, np.arange(len(taken)).repeat(taken), len(taken))


def _spread(lengths: Ints, count: int, rng: np.random.Generator | None) -> Ints:
    """[bags, count]: one tile from each of `count` even stretches of each bag.

    At random, the stretches begin at a random tile, so that every tile is equally likely.
    """
    edges = np.arange(count + 1) * lengths // count
    places: Ints = edges[:, :-1]
    if rng is not None:
        places = places + (rng.random(places.shape) * np.diff(edges)).astype(np.int64)
        # A negative place counts from the bag's end.
        places -= rng.integers(lengths)
        places += (places < 0) * lengths
        places.sort()  # TransMIL reads the tiles in their stored order
    return places


def capped(lengths: Ints, most: int | None) -> Ints:
    return lengths if most is None else np.minimum(lengths, most)


def parts(lengths: Ints, most_tiles: int) -> Iterator[slice]:
    """Runs of bags to process together. A bag longer than `most_tiles` is alone in its run."""
    first = tiles = 0
    for bag, length in enumerate(lengths.tolist()):
        if bag > first and (tiles + length > most_tiles or bag - first == BAGS_AT_ONCE):
            yield slice(first, bag)
            first, tiles = bag, 0
        tiles += length
    if len(lengths):
        yield slice(first, len(lengths))
