"""How badly each label fits each patient, from 0 to 1. A set holds the labels that score low."""

import numpy as np

from sitecal_shared.arrays import Floats
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN, UNLABELLED, Scores
from sitecal_shared.errors import SitecalError
from sitecal_shared.settings.base import Settings
from sitecal_shared.settings.calibration import SCORES, CalibrationSettings
from sitecal_shared.study import Study

_ROWS_AT_ONCE = 4096


def lac(settings: Settings, probabilities: Floats, noise: Floats) -> Floats:
    return 1 - probabilities


def aps(settings: Settings, probabilities: Floats, noise: Floats) -> Floats:
    """The mass of the likelier labels, plus a random share of the label's own."""
    scores = np.empty_like(probabilities)
    for start in range(0, len(scores), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        order = np.argsort(-probabilities[rows], axis=1, kind="stable")
        falling = np.take_along_axis(probabilities[rows], order, axis=1)
        mass = falling.cumsum(axis=1) - (1 - noise[rows, None]) * falling
        np.put_along_axis(scores[rows], order, mass, axis=1)
    return scores


def label_scores(scores: Scores, settings: CalibrationSettings, classes: int) -> Floats:
    """patients × classes, in float64."""
    probabilities = np.asarray(scores.probabilities, dtype=np.float64)
    if not len(scores):
        return np.empty((0, classes))
    if probabilities.shape != (len(scores), classes):
        raise SitecalError(
            f"the probabilities have shape {probabilities.shape}; give one row for each of the "
            f"{len(scores)} patients and one column for each of the study's {classes} classes"
        )
    if not (np.isfinite(probabilities).all() and np.isfinite(scores.ood).all()):
        raise SitecalError(
            "a patient's probabilities or distance are not finite; check the features and the model"
        )
    score = SCORES[settings.score].load("sitecal_shared.conformal")
    return np.asarray(score(settings, probabilities, scores.noise))


def calibration_scores(scores: Scores, study: Study) -> Floats:
    """`label_scores` for patients who must each have a label."""
    labels, classes = scores.labels, len(study.classes)
    if len(labels) and (
        labels.max() >= classes or labels.min() < OUT_OF_DOMAIN or UNLABELLED in labels
    ):
        raise SitecalError(
            "a calibration patient has no label, or one outside the study's classes; "
            "label them or leave them out"
        )
    return label_scores(scores, study.calibration, classes)
