"""The one route from patients to scores, for calibration and prediction alike."""

from collections.abc import Collection

import numpy as np

from sitecal_client.cases.scores import cohort_scores
from sitecal_client.elimination.filter import filtered
from sitecal_client.external.scores import supplied_scores
from sitecal_client.patients import Patients
from sitecal_client.release.pipeline import Pipeline
from sitecal_client.segmentation.scoring import mask_scores
from sitecal_client.sources import Regions, Supplied
from sitecal_client.training.task import Standardiser, Task
from sitecal_client.training.tasks import task_for
from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.conformal.patients import Scores
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.extraction import ExtractionRecord
from sitecal_shared.study import Study


def score_patients(
    pipeline: Pipeline, study: Study, patients: Patients, rows: Ints, key: bytes
) -> Scores:
    return assess_patients(pipeline, study, patients, rows, key)[0]


def assess_patients(
    pipeline: Pipeline,
    study: Study,
    patients: Patients,
    rows: Ints,
    key: bytes,
    also: Collection[str] = (),
) -> tuple[Scores, dict[str, Floats]]:
    """With the out-of-domain scores at hand, by name, and any others named in `also`."""
    match patients.source:
        case Supplied():
            return supplied_scores(pipeline, study, patients, rows, key), {}
        case Regions() as regions:
            return mask_scores(pipeline, regions, rows, patients.cohort.labels[rows]), {}
    found = pipeline.assess(pipeline_task(pipeline, patients), rows, patients.means[rows], also)
    probabilities = found.probabilities
    if len(broken := rows[~np.isfinite(probabilities).all(axis=1)]):
        raise SitecalError(
            f"The model overflows on {listing(patients.ids(broken))}. Check that their features "
            "come from the same encoder as the others'."
        )
    parts = {"epistemic": found.epistemic, "aleatoric": found.aleatoric}
    ood = found.ood[pipeline.ood_score]
    scores = cohort_scores(patients.cohort, rows, study, key, probabilities, ood=ood, **parts)
    return scores, found.ood


def pipeline_task(pipeline: Pipeline, patients: Patients) -> Task:
    """These patients' tiles as the pipeline's adapter receives them."""
    _require_same_extraction(pipeline, patients)
    task = task_for(
        patients,
        Standardiser(pipeline.mean, pipeline.scale),
        model=pipeline.model,
        classes=len(pipeline.classes),
    )
    return filtered(task, pipeline.tile_filter)


def _require_same_extraction(pipeline: Pipeline, patients: Patients) -> None:
    """Stricter than between sites: a part that only one side recorded is a difference too."""
    calibrated, given = _parts(pipeline.extraction), _parts(patients.source.record)
    differences = [
        f"{part} is {given[part] or 'not recorded'}, and was {was or 'not recorded'}"
        for part, was in calibrated.items()
        if given[part] != was and (part != "bags" or None not in (given[part], was))
    ]
    if differences:
        raise SitecalError(
            f"These features were not made like the calibrated ones: {'; '.join(differences)}. "
            "Extract them as before, or run a study on the new kind. If the files merely lack a "
            "record, declare it under [extraction] in site.toml."
        )


def _parts(record: ExtractionRecord) -> dict[str, object]:
    parts = record.model_dump()
    return {**parts.pop("space"), **parts}
