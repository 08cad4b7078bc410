"""A site's threshold for masks, and how the masks fare under it."""

import numpy as np

from sitecal_shared.arrays import Flags, Floats
from sitecal_shared.conformal.masks import (
    MaskCalibration,
    MaskScores,
    calibrate_masks,
    miss_curves,
)
from sitecal_shared.conformal.patients import Scores
from sitecal_shared.metrics.evaluation import Evaluation, evaluate
from sitecal_shared.metrics.masks import mask_table, patient_measures
from sitecal_shared.study import Study


def recalibrated(scores: Scores, study: Study) -> tuple[MaskCalibration, Evaluation]:
    """On these patients alone."""
    calibration, measures = calibrated(scores, np.ones(len(scores), np.bool_), study)
    return calibration, evaluate({"masks": mask_table(measures)}, study, exact=True)


def calibrated(scores: Scores, calibrates: Flags, study: Study) -> tuple[MaskCalibration, Floats]:
    assert isinstance(scores, MaskScores)
    calibration = calibrate_masks(miss_curves(scores.pixels[calibrates]), study.calibration.alpha)
    return calibration, patient_measures(scores, calibration, calibrates)
