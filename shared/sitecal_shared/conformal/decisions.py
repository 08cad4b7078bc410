"""From sets of labels to reporting or referring, under one calibration or many at once."""

import math
from dataclasses import dataclass

import numpy as np

from sitecal_shared.arrays import Flags, Floats
from sitecal_shared.conformal.patients import Decisions, Reason, Scores


@dataclass(frozen=True)
class Verdicts:
    """For each patient, with a leading axis if there are many calibrations."""

    guaranteed: Flags  # and passed the gate
    deferred: Flags
    reported: Flags


def judge(
    scores: Scores,
    *,
    likeliest_alone: Flags,
    guaranteed: Flags,
    deferred: Flags,
    least_confidence: float | Floats | None,
) -> Verdicts:
    """A set of the likeliest label alone is reported or, given a `least_confidence`, whoever
    reaches it. Thresholds differ by class, so a lone label can be one that the model doubts."""
    clear = likeliest_alone if least_confidence is None else scores.confidence >= least_confidence
    return Verdicts(guaranteed, guaranteed & deferred, guaranteed & ~deferred & clear)


def decide(
    scores: Scores,
    sets: Flags,
    *,
    passed: Flags,
    guaranteed: bool | Flags,
    deferred: Flags,
    least_confidence: float | None = None,
) -> Decisions:
    """A patient who fails the gate gets no labels, so nobody can count them as covered.

    One who is reported for their confidence gets their likeliest label alone.
    """
    sets = sets & passed[:, None]
    sizes = np.einsum("ij->i", sets, dtype=np.intp)
    holds_likeliest = sets[np.arange(len(sets)), scores.likeliest]
    verdicts = judge(
        scores,
        likeliest_alone=(sizes == 1) & holds_likeliest,
        guaranteed=passed & guaranteed,
        deferred=deferred,
        least_confidence=least_confidence,
    )
    if least_confidence is not None:
        likeliest = scores.likeliest[:, None] == np.arange(sets.shape[1])
        sets = np.where(verdicts.reported[:, None], likeliest, sets)
    applies = {
        Reason.SINGLE: verdicts.reported,
        Reason.OUT_OF_DOMAIN: ~passed,
        Reason.NO_GUARANTEE: ~verdicts.guaranteed,
        Reason.DEFERRED: verdicts.deferred,
        Reason.EMPTY: sizes == 0,
        Reason.MULTIPLE: sizes > 1,
        Reason.NO_ERROR_BOUND: passed & (least_confidence == math.inf),
        Reason.NOT_LIKELIEST: ~holds_likeliest,
        Reason.LOW_CONFIDENCE: passed,
    }
    first = np.array(list(applies.values())).argmax(axis=0)
    reasons = np.array([reason.value for reason in applies]).take(first)
    return Decisions(sets=sets, passed=passed, reasons=reasons)
