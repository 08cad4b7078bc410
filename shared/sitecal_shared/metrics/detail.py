"""How much of a table may be shown: all of it, or what a coordinator may keep.

A coordinator keeps no count at all. Beside a known total, even a rounded rate gives away its
count, and two totals give away their difference.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from sitecal_shared.arrays import Ints
from sitecal_shared.metrics.rates import (
    COARSE_STEPS,
    MIN_PATIENTS,
    Estimate,
    Rate,
    coarse_rate,
    exact_rate,
    nearest,
    round_down,
    round_up,
)
from sitecal_shared.record import Record

FINE_STEPS = 100
FINE_FROM = 500  # with this many patients, five counts or more round to each hundredth


class Row(Record):
    labels: tuple[str, ...]  # several where small cells were merged
    rate: Rate


def merge_cells(counts: Sequence[int], smallest: int = MIN_PATIENTS) -> list[range]:
    """Runs of neighbouring cells that each reach `smallest`; none if all together do not.

    A small cell joins its neighbour in the table, not the next smallest: that choice would let
    (21, 31) be read back as (21, 21, 10).
    """
    runs: list[range] = []
    start = held = 0
    for index, count in enumerate(counts):
        held += count
        if held >= smallest:
            runs.append(range(start, index + 1))
            start, held = index + 1, 0
    if runs:
        runs[-1] = range(runs[-1].start, len(counts))
    return runs


@dataclass(frozen=True)
class Detail:
    exact: bool
    smallest_cell: int = MIN_PATIENTS  # the strictest of the sites' policies

    @property
    def fewest(self) -> int:
        """The fewest patients that a figure may rest on."""
        return 1 if self.exact else self.smallest_cell

    def too_few(self, who: str) -> str:
        return f"no {who}" if self.exact else f"fewer than {self.smallest_cell} {who}"

    def count(self, patients: int) -> int | None:
        return int(patients) if self.exact else None

    def rate(self, count: int, total: int) -> Rate | None:
        if total < self.fewest:
            return None
        return exact_rate(count, total) if self.exact else coarse_rate(count, total, _steps(total))

    def number(self, value: float, patients: int) -> float:
        return float(value) if self.exact else nearest(value, _steps(patients))

    def upper_bound(self, value: float, patients: int) -> float:
        return float(value) if self.exact else round_up(value, _steps(patients))

    def estimate(self, value: float, low: float, high: float, patients: int) -> Estimate:
        return Estimate(
            value=self.number(value, patients),
            low=float(low) if self.exact else round_down(low, _steps(patients)),
            high=self.upper_bound(high, patients),
        )

    def cells(self, counts: Ints) -> list[range]:
        """The cells to show, as runs of indices."""
        if self.exact:
            return [range(index, index + 1) for index in counts.nonzero()[0].tolist()]
        return merge_cells(counts.tolist(), self.smallest_cell)

    def rows(self, labels: Sequence[str], table: Ints) -> tuple[Row, ...]:
        """Each label's rate, from a table of labels × (no, yes)."""
        totals = table.sum(axis=1)
        return tuple(
            Row(labels=tuple(labels[run.start : run.stop]), rate=rate)
            for run in self.cells(totals)
            if (rate := self.rate(_within(table[:, 1], run), _within(totals, run)))
        )

    def shares(self, labels: Sequence[str], counts: Ints) -> tuple[Row, ...]:
        """Each label's share of the whole."""
        total = int(counts.sum())
        return tuple(
            Row(labels=tuple(labels[run.start : run.stop]), rate=rate)
            for run in self.cells(counts)
            if (rate := self.rate(_within(counts, run), total))
        )


def _within(counts: Ints, run: range) -> int:
    return int(counts[run.start : run.stop].sum())


def _steps(patients: int) -> int:
    return FINE_STEPS if patients >= FINE_FROM else COARSE_STEPS
