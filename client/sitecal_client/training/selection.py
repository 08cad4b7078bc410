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
    return np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)


def select(starts: Ints, lengths: Ints, taken: Ints, rng: np.random.Generator | None) -> Selection:
    """`taken` distinct tiles of each bag: evenly spaced or, with `rng`, at random.

    A random sample has one tile from each of `taken` even stretches of the bag. The stretches
    begin at a random tile, so that every tile is equally likely.
    """
    bag = np.arange(len(taken)).repeat(taken)
    place = positions(taken)
    if (taken < lengths).any():
        length, count = lengths.repeat(taken), taken.repeat(taken)
        low = place * length // count
        if rng is not None:
            stretch = (place + 1) * length // count - low
            low += (rng.random(len(low)) * stretch).astype(np.int64)
            low += rng.integers(lengths).repeat(taken)
        place = low % length
    return Selection(starts.repeat(taken) + place, bag, len(taken))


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
