"""A release's decisions on the patients who calibrated it, as its measured figures count them."""

from dataclasses import replace

import numpy as np

from sitecal_shared.arrays import Flags
from sitecal_shared.conformal.calibration import Calibration, conformalize, leave_one_out
from sitecal_shared.conformal.federation import Floors
from sitecal_shared.conformal.gate import passing
from sitecal_shared.conformal.nonconformity import calibration_scores
from sitecal_shared.conformal.patients import Decisions, ItemScores, Reason, Scores
from sitecal_shared.study import Study


def decide_own(
    calibration: Calibration,
    scores: Scores,
    study: Study,
    floors: Floors,
    *,
    contributed: bool | Flags,
) -> Decisions:
    """Sets come from the other patients' thresholds, but whether to report from the release.

    One patient more or fewer can gain or lose the guarantee, or the bound on wrong reports. Left
    to the others, those would describe another release, and pick out the patients it can spare.
    """
    left_out = leave_one_out(scores, study, floors, calibration.tuning, contributed=contributed)
    if calibration.evidence.shortfall is not None:
        return calibration.decide(scores, left_out.sets, left_out.passed)
    unmeasured = (left_out.reasons == Reason.NO_GUARANTEE) | ~left_out.passed
    passed = passing(calibration.gate, scores.ood)
    if calibration.evidence.error_bound is None:
        passed = np.where(left_out.reasons == Reason.NO_GUARANTEE, passed, left_out.passed)
    sets = left_out.sets
    if (unmeasured & passed).any():
        sets = np.where(unmeasured[:, None], _widest_sets(calibration, scores, study, floors), sets)
    return calibration.decide(scores, sets, passed)


def _widest_sets(calibration: Calibration, scores: Scores, study: Study, floors: Floors) -> Flags:
    """For a site with no patient to spare, whose threshold is its worst patient's score.

    That patient is judged by the next worst, or no set could ever be seen to miss.
    """
    sets, rows = calibration.sets(scores), np.arange(len(scores))
    own = calibration_scores(scores, study)[rows, scores.labels.clip(min=0)]
    owners = scores.patient if isinstance(scores, ItemScores) else rows
    counted = (scores.labels >= 0) & passing(calibration.gate, scores.ood)
    for threshold in np.unique(calibration.thresholds):
        setters = np.unique(owners[counted & (own == threshold)])
        if len(setters) == 1:
            theirs = owners == setters[0]
            eased = _faultless(scores, theirs & counted)
            others = conformalize(eased, study, floors, calibration.tuning)
            sets[theirs] = others.sets(scores.take(theirs))
    return sets


def _faultless(scores: Scores, rows: Flags) -> Scores:
    """These still count as patients, but score 0 and so raise no threshold."""
    certain = scores.labels[:, None] == np.arange(scores.probabilities.shape[1])
    return replace(
        scores,
        probabilities=np.where(rows[:, None], certain, scores.probabilities),
        noise=np.where(rows, 0, scores.noise),
    )
