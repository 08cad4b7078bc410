"""What many calibrations decide for their test patients, added up without building any set."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sitecal_shared.arrays import Flags, Floats, Ints
from sitecal_shared.conformal.decisions import judge
from sitecal_shared.conformal.patients import Scores
from sitecal_shared.conformal.ranks import row_sums
from sitecal_shared.conformal.strata import checked_levels


@dataclass(frozen=True)
class Counts:
    """Of test decisions. All but the first count only patients who passed the gate."""

    tested: Ints
    passed: Ints
    covered: Ints
    guaranteed: Ints  # in a split that gave a guarantee; in the others all are referred
    guaranteed_covered: Ints
    reported: Ints
    wrong: Ints  # among the reported
    deferred: Ints
    set_size: Ints  # summed


@dataclass(frozen=True)
class Tally:
    patients: Counts  # for each patient, over the splits
    splits: Counts  # for each split, over the patients
    holds: Flags  # whether each split gave a guarantee, as a shared threshold pretends to

    @property
    def coverage(self) -> Floats:
        """For each split. Not a number where no test patient passed the gate."""
        passed = self.splits.passed
        return np.asarray(self.splits.covered / np.where(passed, passed, np.nan))

    @classmethod
    def untested(cls, splits: int, patients: int) -> Self:
        """For a hospital all of whose patients calibrate in every split. Nothing is judged."""
        zeros = (np.zeros((len(fields(Counts)), size), np.int64) for size in (patients, splits))
        by_patient, by_split = (Counts(*rows) for rows in zeros)
        return cls(by_patient, by_split, np.zeros(splits, dtype=np.bool_))

    def followed_by(self, more: Self) -> Self:
        names = [field.name for field in fields(Counts)]
        patients = (vars(self.patients)[name] + vars(more.patients)[name] for name in names)
        splits = (np.append(vars(self.splits)[name], vars(more.splits)[name]) for name in names)
        return type(self)(Counts(*patients), Counts(*splits), np.append(self.holds, more.holds))


def tally(
    scores: Scores,
    by_label: Floats,
    thresholds: Floats,
    *,
    tested: Flags,
    passed: Flags,
    holds: Flags,
    deferred: Flags,
    least_confidence: Floats | None,
) -> Tally:
    """`thresholds` is splits × levels × classes. `tested` and `passed` are splits × patients."""
    sizes, covered = _sizes_and_coverage(scores, by_label, thresholds)
    passed = passed & tested
    verdicts = judge(
        scores,
        single=sizes == 1,
        guaranteed=passed & holds[:, None],
        deferred=deferred,
        least_confidence=least_confidence,
    )
    if least_confidence is not None:
        sizes[verdicts.reported] = 1
        np.copyto(covered, scores.likeliest == scores.labels, where=verdicts.reported)
    covered &= passed
    outcomes = (
        tested,
        passed,
        covered,
        verdicts.guaranteed,
        verdicts.guaranteed & covered,
        verdicts.reported,
        verdicts.reported & ~covered,
        verdicts.deferred,
    )
    sizes *= passed
    by_patient = [*(row_sums(one.T) for one in outcomes), sizes.sum(axis=0, dtype=np.int64)]
    by_split = [*map(row_sums, outcomes), sizes.sum(axis=1, dtype=np.int64)]
    return Tally(Counts(*by_patient), Counts(*by_split), holds)


def _sizes_and_coverage(
    scores: Scores, by_label: Floats, thresholds: Floats
) -> tuple[NDArray[np.int16], Flags]:
    """splits × patients. Most labels are in every split's set or in none, and cost nothing."""
    level = checked_levels(scores.level, thresholds.shape[1])
    always = by_label <= thresholds.min(axis=0)[level]
    sometimes = (by_label <= thresholds.max(axis=0)[level]) & ~always
    is_true = scores.labels[:, None] == np.arange(by_label.shape[1])
    # Patients are the first axis here, so that adding to some of them moves whole rows.
    sizes = np.repeat(always.sum(axis=1, dtype=np.int16)[:, None], len(thresholds), axis=1)
    covered = np.repeat((always & is_true).any(axis=1)[:, None], len(thresholds), axis=1)
    for label in np.flatnonzero(sometimes.any(axis=0)):
        rows = np.flatnonzero(sometimes[:, label])
        limits = np.ascontiguousarray(thresholds[:, :, label].T)
        inside = by_label[rows, label, None] <= (limits[level[rows]] if len(limits) > 1 else limits)
        sizes[rows] += inside
        own = is_true[rows, label]
        covered[rows[own]] = inside[own]
    return sizes.T, covered.T
