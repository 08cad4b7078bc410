"""A site's threshold for masks, and how the masks fare under it."""

import numpy as np
import pandas as pd

from sitecal_client.release.release import Release
from sitecal_client.stages.decided import Decided
from sitecal_client.stages.session import Session, earlier
from sitecal_shared.arrays import Flags, Floats
from sitecal_shared.conformal.masks import (
    MaskCalibration,
    MaskScores,
    calibrate_masks,
    miss_curves,
)
from sitecal_shared.conformal.patients import Scores
from sitecal_shared.metrics.evaluation import Evaluation, evaluate
from sitecal_shared.metrics.masks import MEASURES, mask_table, patient_measures
from sitecal_shared.protocol.membership import Holding
from sitecal_shared.study import Study


def decide_masks(session: Session, calibrates: Flags) -> Decided:
    frozen, study = earlier(session.frozen), session.study
    calibration, measures = _calibrated(frozen.scores, calibrates, study)
    among = {of: session.among_frozen(of) for of in (Holding.HELD_OUT, Holding.TEST)}
    tables = {of: {"masks": mask_table(measures[rows])} for of, rows in among.items()}
    held_out, test = (evaluate(own, study, exact=True) for own in tables.values())

    def predictions(release: Release) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "site": session.name,
                "patient": session.patients.ids(frozen.rows),
                "split": session.assignment.splits[frozen.rows],
                **dict(zip(MEASURES, measures.T, strict=True)),
                "epistemic": frozen.scores.epistemic,
                "aleatoric": frozen.scores.aleatoric,
                "release": release.name,
            }
        )

    test_if_any = test if among[Holding.TEST].any() else None
    measured = {"held_out": held_out, "test": test_if_any, "rules": (), "test_rules": ()}
    return Decided(calibration, tables, measured, predictions)


def recalibrated(scores: Scores, study: Study) -> tuple[MaskCalibration, Evaluation]:
    """On these patients alone."""
    calibration, measures = _calibrated(scores, np.ones(len(scores), np.bool_), study)
    return calibration, evaluate({"masks": mask_table(measures)}, study, exact=True)


def _calibrated(scores: Scores, calibrates: Flags, study: Study) -> tuple[MaskCalibration, Floats]:
    assert isinstance(scores, MaskScores)
    calibration = calibrate_masks(miss_curves(scores.pixels[calibrates]), study.calibration.alpha)
    return calibration, patient_measures(scores, calibration, calibrates)
