"""Gaps between a group's levels, from tables of levels × values (0, 1, 2 and so on)."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.metrics.detail import Detail
from sitecal_shared.metrics.means import mean_interval
from sitecal_shared.metrics.rates import ERROR_LEVEL, MIN_PATIENTS, Estimate, Rate
from sitecal_shared.record import Record

MIN_LEVEL = 20  # smaller levels merge into "Others"
PERMUTATIONS = 1999

Measure = Literal["accuracy", "coverage", "set_size"]


class LevelMean(Record):
    labels: tuple[str, ...]
    others: bool  # the levels under 20 patients, together
    patients: int | None
    mean: Rate | Estimate


class Gap(Record):
    """The highest level's mean minus the lowest's."""

    measure: Measure
    levels: tuple[LevelMean, ...]
    left_out: tuple[str, ...]  # small levels that, even together, have under 11 patients
    gap: Estimate | None = None
    p_value: float | None = None  # rounded up where the figures are not exact
    not_assessable: str | None = None  # why there is no gap


def compared_levels(sizes: Ints, detail: Detail) -> tuple[list[list[int]], list[int]]:
    """The levels in each compared group, and the small ones: the last group, if enough."""
    # Leaving empty levels out of a rounded table would show which small ones have a patient.
    alone = max(MIN_LEVEL, detail.fewest)
    small = np.flatnonzero((sizes < alone) & ((sizes > 0) | (not detail.exact))).tolist()
    members = [[level] for level in np.flatnonzero(sizes >= alone).tolist()]
    if sizes[small].sum() >= max(MIN_PATIENTS, detail.fewest):
        members.append(small)
    return members, small


def assess_gap(measure: Measure, names: Sequence[str], table: Ints, detail: Detail) -> Gap:
    members, small = compared_levels(table.sum(axis=1), detail)
    left_out = () if small in members else tuple(names[level] for level in small)
    merged = np.array([table[rows].sum(axis=0) for rows in members])
    levels = tuple(
        LevelMean(
            labels=tuple(names[level] for level in rows),
            others=rows is small,
            patients=detail.count(histogram.sum()),
            mean=_shown_mean(histogram, detail),
        )
        for rows, histogram in zip(members, merged, strict=True)
    )
    if len(levels) < 2:
        why = "fewer than two levels have enough patients"
        return Gap(measure=measure, levels=levels, left_out=left_out, not_assessable=why)
    fewest = merged.sum(axis=1).min()
    return Gap(
        measure=measure,
        levels=levels,
        left_out=left_out,
        gap=detail.estimate(*gap_interval(merged), patients=fewest),
        # An exact p-value is a fingerprint of the table behind it.
        p_value=detail.upper_bound(permutation_p_value(merged), patients=fewest),
    )


def gap_interval(table: Ints) -> tuple[float, float, float]:
    """The gap and its limits, from simultaneous intervals for every pair of levels.

    Each pair's interval adds the two levels' margins in quadrature (Newcombe's method).
    """
    pairs = math.comb(len(table), 2)
    mean, low, high = np.array([mean_interval(row, ERROR_LEVEL / pairs) for row in table]).T
    different = ~np.eye(len(table), dtype=bool)
    difference = (mean[:, None] - mean)[different]
    below = np.hypot((mean - low)[:, None], high - mean)[different]
    above = np.hypot((high - mean)[:, None], mean - low)[different]
    return (
        float(difference.max()),
        max(float((difference - below).max()), 0),
        min(float((difference + above).max()), table.shape[1] - 1),
    )


def permutation_p_value(table: Ints, seed: int = 0) -> float:
    sizes = table.sum(axis=1)
    observed = np.ptp(table @ np.arange(table.shape[1]) / sizes)
    permuted = np.ptp(_permuted_sums(table, np.random.default_rng(seed)) / sizes, axis=1)
    # Equal gaps reached through different fractions must count as ties.
    return (1 + int(np.sum(permuted >= observed - 1e-12))) / (1 + PERMUTATIONS)


def _permuted_sums(table: Ints, rng: np.random.Generator) -> Floats:
    """Each level's sum of values after shuffling the levels among patients, once per row.

    Shuffling deals each value's patients among the places still free in each level.
    """
    free = np.tile(table.sum(axis=1), (PERMUTATIONS, 1))
    sums = np.zeros(free.shape)
    totals = table.sum(axis=0)
    *dealt_values, last_value = np.flatnonzero(totals)
    for value in dealt_values:
        to_deal = np.full(PERMUTATIONS, totals[value])
        elsewhere = free.sum(axis=1)
        for level in range(len(table)):
            elsewhere -= free[:, level]
            dealt = rng.hypergeometric(free[:, level], elsewhere, to_deal)
            to_deal -= dealt
            free[:, level] -= dealt
            sums[:, level] += value * dealt
    return np.asarray(sums + last_value * free)


def _shown_mean(histogram: Ints, detail: Detail) -> Rate | Estimate:
    patients = histogram.sum()
    rate = detail.rate(histogram[1], patients) if len(histogram) == 2 else None
    return rate or detail.estimate(*mean_interval(histogram), patients=patients)
