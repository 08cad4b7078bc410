"""How a site decides where its model draws masks: by one threshold on pixels."""

import pandas as pd

from sitecal_client.release.pipeline import Pipeline
from sitecal_client.release.release import Release
from sitecal_client.segmentation.calibration import calibrated
from sitecal_client.stages.rules import CalibrationData
from sitecal_client.stages.session import Decided, Session, earlier
from sitecal_shared.metrics.evaluation import evaluate
from sitecal_shared.metrics.masks import MEASURES, mask_table
from sitecal_shared.protocol.membership import Holding


def with_cutoffs(session: Session, pipeline: Pipeline) -> tuple[Pipeline, list[str]]:
    """Masks have no gate, and none is deferred."""
    return pipeline, []


def decide(session: Session, data: CalibrationData) -> Decided:
    frozen, study = earlier(session.frozen), session.study
    calibration, measures = calibrated(data.scores, data.calibrates, study)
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


def advice(session: Session, release: Release) -> list[str]:
    """No other role would help: only patients with the structure count, and few of them train."""
    return []
