"""From sets of labels to reporting or referring, under one calibration or many at once."""

from dataclasses import dataclass

import numpy as np

from sitecal_shared.arrays import Flags, Floats, Ints
from sitecal_shared.conformal.patients import Decisions, Reason, Scores


@dataclass(frozen=True)
class Verdicts:
    """Each array may have a leading axis of calibrations, or broadcast along it."""

    sets: Flags  # patients × classes
    sizes: Ints
    passed: Flags
    guaranteed: Flags
    deferred: Flags
    reported: Flags

    def decisions(self) -> Decisions:
        """Of one calibration. The first reason that applies is the one given."""
        applies = {
            Reason.SINGLE: self.reported,
            Reason.OUT_OF_DOMAIN: ~self.passed,
            Reason.NO_GUARANTEE: ~self.guaranteed,
            Reason.DEFERRED: self.deferred,
            Reason.EMPTY: self.sizes == 0,
            Reason.MULTIPLE: self.sizes > 1,
            Reason.LOW_CONFIDENCE: np.ones_like(self.passed),
        }
        first = np.array(list(applies.values())).argmax(axis=0)
        reasons = np.array([reason.value for reason in applies]).take(first)
        return Decisions(sets=self.sets, passed=self.passed, reasons=reasons)


def judge(
    scores: Scores,
    sets: Flags,
    *,
    passed: Flags,
    guaranteed: bool | Flags,
    deferred: Flags,
    least_confidence: float | Floats | None = None,
) -> Verdicts:
    """A patient who fails the gate gets no labels, so nobody can count them as covered.

    With a `least_confidence`, those who reach it are reported, by their likeliest label alone.
    """
    sets = sets & passed[..., None]
    guaranteed = passed & guaranteed
    deferred = guaranteed & deferred
    reported = guaranteed & ~deferred
    if least_confidence is not None:
        reported &= scores.confidence >= least_confidence
        likeliest = scores.likeliest[:, None] == np.arange(sets.shape[-1])
        np.copyto(sets, likeliest, where=reported[..., None])
    sizes = np.einsum("...j->...", sets, dtype=np.int16)
    return Verdicts(sets, sizes, passed, guaranteed, deferred, reported & (sizes == 1))
