"""Counts and rates from which no small count can be worked out."""

from collections.abc import Sequence
from dataclasses import dataclass

from sitecal_shared.metrics.detail import merge_cells
from sitecal_shared.metrics.rates import clopper_pearson, round_down, round_up
from sitecal_shared.publication.table import Ranged

COUNTS_IN_A_BAND = 5
STEPS = 1000


def showable_stops(counts: Sequence[int], smallest: int, *, ends_in_rest: bool) -> list[int]:
    """Where each cell ends, once small ones have joined their neighbours."""
    if ends_in_rest and not counts[-1]:
        stops = showable_stops(counts[:-1], smallest, ends_in_rest=False)
        return [*stops, len(counts)] if stops else []
    return [run.stop for run in merge_cells(counts, smallest)]


@dataclass(frozen=True)
class Bands:
    """Counts out of a number of patients, each known only by its band.

    Beside its total, even a rounded rate gives away its count. So a figure is computed from bands
    alone, and is the same for every count within them.
    """

    fewest: int  # the patients, as far as a reader may know them
    most: int
    smallest: int

    @classmethod
    def of(cls, patients: int, smallest: int, *, published: bool) -> "Bands":
        width = 1 if published else min(smallest, COUNTS_IN_A_BAND)
        fewest = patients - patients % width
        return cls(fewest, fewest + width - 1, smallest)

    def band(self, count: int) -> tuple[int, int]:
        """All small counts share one, as do all that leave a small rest."""
        width = min(self.smallest, COUNTS_IN_A_BAND)
        if count < self.smallest:
            return 0, self.smallest - 1
        whole = (self.fewest + 1 - 2 * self.smallest) // width
        start = self.smallest + min((count - self.smallest) // width, whole) * width
        return start, self.most if start == self.smallest + whole * width else start + width - 1

    def rate(self, count: int, *, left_out: int | None = None) -> Ranged | None:
        """`left_out` patients are not in the total, and None says that nobody can be."""
        if self.fewest < 2 * self.smallest:
            return None
        few_out, many_out = (0, 0) if left_out is None else self.band(left_out)
        small_total, large_total = self.fewest - many_out, self.most - few_out
        if small_total < self.smallest:
            return None
        few, many = self.band(count)
        many = min(many, small_total)
        return ranged(
            clopper_pearson(few, large_total)[0],
            few / large_total,
            many / small_total,
            clopper_pearson(many, small_total)[1],
        )


def ranged(low: float, least: float, most: float, high: float) -> Ranged:
    least, most = round(least, 3), round(most, 3)
    low, high = round_down(max(low, 0), STEPS), round_up(min(high, 1), STEPS)
    return Ranged(low=min(low, least), least=least, most=most, high=max(high, most))


def complement(figure: Ranged | None) -> Ranged | None:
    if figure is None:
        return None
    ends = (round(1 - end, 3) for _, end in reversed(list(figure)))
    return Ranged(**dict(zip(Ranged.model_fields, ends, strict=True)))
