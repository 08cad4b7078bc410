"""The pipeline of a locked model: its name and version, and no weights."""

import numpy as np

from sitecal_client.release.pipeline import Pipeline
from sitecal_client.sources import WITH_SCORE, Source
from sitecal_shared.settings.adaptation import AdaptationSettings
from sitecal_shared.study import Study


def locked_pipeline(study: Study, source: Source) -> Pipeline:
    return Pipeline(
        extraction=source.record,
        classes=study.classes,
        model=study.model,
        weights=np.zeros(0, np.float32),
        mean=np.zeros(0),
        scale=np.zeros(0),
        temperature=1,
        ood_score=study.calibration.ood_score,
        bias=np.zeros(len(study.classes)),
        ood_matrix=np.zeros((0, 0)),
    )


def as_run_here(study: Study, source: Source) -> Study:
    """Without embeddings nothing adapts, and the domain check needs a score from elsewhere."""
    own = study.calibration
    scored = source.record.tool == WITH_SCORE or own.ood_score == "probability"
    return study.model_copy(
        update={
            "adaptation": AdaptationSettings(method="none"),
            "calibration": own.model_copy(update={"gate": own.gate and scored}),
        }
    )
