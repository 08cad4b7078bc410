"""A locked model's scores: its own probabilities, as they are."""

from sitecal_client.cases.scores import cohort_scores, supplied_ood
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
    source = patients.source
    if not isinstance(source, Supplied):
        raise SitecalError(
            f"This release calibrates {pipeline.model.locked}, and reads no embeddings. Give "
            "`sitecal site predict` a table of that model's probabilities."
        )
    probabilities, column = source.probabilities[rows], None
    if pipeline.extraction.tool == WITH_SCORE and study.calibration.ood_score != "probability":
        if source.ood is None:
            raise SitecalError(
                "This release's domain check was calibrated on a score, and the table has no "
                "column 'ood_score'. Add it, computed as it was for the study."
            )
        column = source.ood[rows]
    ood = supplied_ood(study, probabilities, column)
    return cohort_scores(patients.cohort, rows, study, key, probabilities, ood=ood)
