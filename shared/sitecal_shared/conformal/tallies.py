"""What many calibrations decide for their test patients, added up without building any set."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from sitecal_shared.arrays import Flags, Floats, Ints
from sitecal_shared.conformal.decisions import judge
from sitecal_shared.conformal.patients import Scores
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
    calibrates: Flags,
    passed: Flags,
    holds: Flags,
    deferred: Flags,
    least_confidence: Floats | None,
) -> Tally:
    """`thresholds` is splits × levels × classes. The first two flags are splits × patients."""
    sizes, admits, members = _sizes_and_members(scores, by_label, thresholds)
    by_patient, by_split = (np.zeros((len(fields(Counts)), n), np.int64) for n in sizes.shape[::-1])
    passed = np.broadcast_to(passed, sizes.shape)
    for rows in _blocks(len(scores)):
        own, tested = scores.take(rows), ~calibrates[:, rows]
        size, counted = sizes[:, rows], passed[:, rows] & tested
        hit, favoured = (admits[member[rows]].T for member in members)
        verdicts = judge(
            own,
            likeliest_alone=(size == 1) & favoured,
            guaranteed=counted & holds[:, None],
            deferred=deferred[rows],
            least_confidence=least_confidence,
        )
        if least_confidence is not None:
            size[verdicts.reported] = 1
            np.copyto(hit, own.likeliest == own.labels, where=verdicts.reported)
        hit &= counted
        size *= counted
        outcomes = (
            tested,
            counted,
            hit,
            verdicts.guaranteed,
            verdicts.guaranteed & hit,
            verdicts.reported,
            verdicts.reported > hit,
            verdicts.deferred,
        )
        ones = np.array([outcome.T for outcome in outcomes]).view(np.uint8)
        by_split[:-1] += np.einsum("ops->os", ones)
        for splits in _blocks(len(holds)):
            by_patient[:-1, rows] += np.einsum("ops->op", ones[..., splits])
    by_patient[-1], by_split[-1] = (sizes.sum(axis=axis, dtype=np.uint32) for axis in (0, 1))
    return Tally(Counts(*by_patient), Counts(*by_split), holds)


def _blocks(length: int) -> list[slice]:
    """So short that a byte can count their flags, many at a time and within the cache."""
    return [slice(start, start + 255) for start in range(0, length, 255)]


def _sizes_and_members(
    scores: Scores, by_label: Floats, thresholds: Floats
) -> tuple[NDArray[np.integer], Flags, list[Ints]]:
    """Sizes, as splits × patients. Then rows of flags over the splits, and for each patient the
    rows that say whether their set holds the true label, and the likeliest.

    Most labels are in every split's set or in none, and cost nothing.
    """
    level, (patients, classes) = checked_levels(scores.level, thresholds.shape[1]), by_label.shape
    each = level if thresholds.shape[1] > 1 else 0
    always = by_label <= thresholds.min(axis=0)[each]
    sometimes = np.flatnonzero((by_label <= thresholds.max(axis=0)[each]) > always)
    patient, label = np.divmod(sometimes, classes)
    limits = thresholds.reshape(len(thresholds), -1).T
    column = (level[patient] * classes + label) * (limits != limits[0]).any()
    admits, row = _admitting_splits(by_label.take(sometimes), column, limits)

    kind, ends = np.min_scalar_type(classes), patient.searchsorted(np.arange(patients + 1))
    chosen = csr_array((np.ones(len(row), kind), row, ends), shape=(patients, len(admits)))
    sizes = chosen @ admits.view(np.uint8)
    sizes += always.sum(axis=1, dtype=kind)[:, None]
    members = []
    for wanted in (scores.labels, scores.likeliest):
        own = (always[np.arange(patients), wanted.clip(min=0)] & (wanted >= 0)) * 1
        varies = label == wanted[patient]
        own[patient[varies]] = row[varies]
        members.append(own)
    return sizes.T, admits, members


def _admitting_splits(values: Floats, column: Ints, limits: Floats) -> tuple[Flags, Ints]:
    """Rows of flags over the splits, after one for none and one for all, and each value's row.

    A column of `limits` holds few different thresholds, and values between two share a row.
    """
    parts = [np.repeat([[False], [True]], limits.shape[1], axis=1)]
    row, rows = np.empty(len(values), np.int64), 2
    order, sizes = np.argsort(column.astype(np.uint16), kind="stable"), np.bincount(column)
    for at, end in zip(np.flatnonzero(sizes), sizes[sizes > 0].cumsum(), strict=True):
        own, limit = order[end - sizes[at] : end], np.ascontiguousarray(limits[at])
        steps = np.unique(limit)
        row[own] = rows + steps.searchsorted(values[own])
        parts.append(steps[:, None] <= limit)
        rows += len(steps)
    return np.concatenate(parts), row
