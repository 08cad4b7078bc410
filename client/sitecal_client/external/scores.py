"""A locked model's scores: its own probabilities, as they are."""

import numpy as np

from sitecal_client.cases.splits import keyed_uniform
from sitecal_client.patients import Patients
from sitecal_client.release.pipeline import Pipeline
from sitecal_client.sources import WITH_SCORE, Supplied
from sitecal_shared.arrays import Ints
from sitecal_shared.conformal.patients import Scores
from sitecal_shared.errors import SitecalError
from sitecal_shared.study import Study


def supplied_scores(
    pipeline: Pipeline, study: Study, patients: Patients, rows: Ints, key: bytes
) -> Scores:
    source, group = patients.source, study.calibration.group
    if not isinstance(source, Supplied):
        raise SitecalError(
            f"This release calibrates {pipeline.model.locked}, and reads no embeddings. Give "
            "`sitecal site predict` a table of that model's probabilities."
        )
    probabilities, ood = source.probabilities[rows], np.zeros(len(rows))
    if study.calibration.ood_score == "probability":
        ood = 1 - probabilities.max(axis=1)
    elif pipeline.extraction.tool == WITH_SCORE:
        if source.ood is None:
            raise SitecalError(
                "This release's domain check was calibrated on a score, and the table has no "
                "column 'ood_score'. Add it, computed as it was for the study."
            )
        ood = source.ood[rows]
    return Scores.of(
        probabilities,
        labels=patients.cohort.labels[rows],
        ood=ood,
        noise=keyed_uniform(key, patients.ids(rows), "aps"),
        level=patients.cohort.levels[group][rows] if group else np.zeros_like(rows),
    )
