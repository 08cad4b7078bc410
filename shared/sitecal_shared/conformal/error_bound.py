"""Learn-then-Test: the least confidence at which reported labels are provably seldom wrong.

Candidate confidences are fixed without the calibration patients and tested from the highest down.
Stopping at the first failure spends the chance of a false pass only once.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from sitecal_shared.arrays import Flags, Floats, Ints
from sitecal_shared.conformal.grid import UPPER_EDGES
from sitecal_shared.conformal.patients import Scores
from sitecal_shared.record import Record
from sitecal_shared.settings.calibration import CalibrationSettings

CANDIDATES = 20
FEWEST_TUNING = 10
_PROFILE_POINTS = 200
_EDGES = np.append(0.0, UPPER_EDGES[:-1])


class ErrorBound(Record):
    """The last candidate that passed or, if none did, the first."""

    least_confidence: float  # infinite where none passed, so that nobody is reported
    selected: int  # calibration patients at the candidate or above
    wrong: int

    @property
    def holds(self) -> bool:
        return self.least_confidence < math.inf


def confidence_profile(scores: Scores, eligible: Flags) -> tuple[float, ...]:
    """Evenly spaced quantiles, falling. A patient who could not be reported counts as zero."""
    if len(scores) < FEWEST_TUNING:
        return ()
    falling = np.sort(scores.confidence * eligible)[::-1]
    points = min(len(falling), _PROFILE_POINTS)
    quantiles = falling[np.arange(1, points + 1) * len(falling) // points - 1]
    # Rounded down to the grid, so that erasing a patient need not change the pipeline.
    return tuple(_EDGES[np.searchsorted(_EDGES, quantiles, side="right") - 1].tolist())


def is_certified(wrong: Ints | int, selected: Ints | int, risk: float, delta: float) -> Flags:
    """Whether so few errors would be a surprise at an error rate of `risk`."""
    from scipy.special import bdtr  # slow to import

    return np.asarray(bdtr(wrong, selected, risk) <= delta)


def fewest_selected(wrong: int, risk: float, delta: float) -> int:
    """The fewest reported patients among whom that many errors still pass."""

    def passes(selected: int) -> bool:
        return bool(is_certified(wrong, selected, risk, delta))

    most = wrong + 1
    while not passes(most):
        most *= 2
    return wrong + bisect_left(range(wrong, most), True, key=passes)


@dataclass(frozen=True)
class ErrorTest:
    """For patients of whom any subset may calibrate. A stranger's label is always wrong."""

    confidence: Floats
    wrong: Flags
    profile: tuple[float, ...]
    risk: float
    delta: float

    @classmethod
    def of(
        cls, scores: Scores, settings: CalibrationSettings, profile: tuple[float, ...]
    ) -> "ErrorTest | None":
        if settings.max_error is None:
            return None
        wrong = scores.likeliest != scores.labels
        return cls(scores.confidence, wrong, profile, settings.max_error, settings.max_error_delta)

    def candidates(self, patients: Ints) -> Floats:
        """calibrations × CANDIDATES, falling. Each depends only on how many patients calibrate."""
        if not self.profile:
            # A well calibrated model is within the risk at the first of these.
            return np.tile(np.linspace(1 - self.risk, 0, CANDIDATES), (len(patients), 1))
        # Twice the patients that a faultless start needs, so that the first test has some power.
        first = 2 * fewest_selected(0, self.risk, self.delta) / np.maximum(patients, 1)
        shares = np.linspace(np.minimum(first, 1), 1, CANDIDATES, axis=1)
        chosen = np.array(self.profile)[np.ceil(shares * len(self.profile)).astype(np.int64) - 1]
        chosen[:, -1] = 0
        return chosen

    def counts(self, eligible: Flags, candidates: Floats) -> tuple[Ints, Ints]:
        """The patients selected, and wrong, for each row of `eligible` and of its candidates."""
        order = np.argsort(-self.confidence)
        reach = np.searchsorted(-self.confidence[order], -candidates, side="right")

        def among(flags: Flags) -> Ints:
            running = np.pad(flags[:, order].cumsum(axis=1), ((0, 0), (1, 0)))
            return np.take_along_axis(running, reach, axis=1)

        return among(eligible), among(eligible & self.wrong)

    def least_confidences(self, eligible: Flags, patients: Ints) -> Floats:
        """For each calibration: a row of the patients who pass the gate and are not deferred."""
        candidates = self.candidates(patients)
        return self._last_pass(candidates, *self.counts(eligible, candidates))

    def bound(self, eligible: Flags) -> ErrorBound:
        """Where every patient calibrates."""
        patients = np.array([len(eligible)])
        least = self.least_confidences(eligible[None], patients)[0]
        chosen = eligible & (self.confidence >= min(least, self.candidates(patients)[0, 0]))
        return ErrorBound(
            least_confidence=least, selected=int(chosen.sum()), wrong=int(self.wrong[chosen].sum())
        )

    def _last_pass(self, candidates: Floats, selected: Ints, wrong: Ints) -> Floats:
        passed = np.logical_and.accumulate(
            is_certified(wrong, selected, self.risk, self.delta), axis=1
        )
        return np.asarray(np.where(passed, candidates, math.inf).min(axis=1))
