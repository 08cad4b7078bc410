"""A new release from an earlier one and other calibration patients."""

from datetime import UTC, datetime

import numpy as np

from sitecal_client.folder import SiteFolder
from sitecal_client.release.basis import Basis
from sitecal_client.release.manifest import Lineage, Manifest, Measured, load_issue
from sitecal_client.release.pipeline import load_pipeline
from sitecal_client.release.release import Release, publish_release
from sitecal_client.segmentation.calibration import recalibrated
from sitecal_client.stages.rules import CalibrationData
from sitecal_shared.conformal.calibration import Calibration
from sitecal_shared.conformal.tuning import Tuning
from sitecal_shared.metrics.evaluation import Evaluation, evaluate
from sitecal_shared.metrics.tables import Outcomes, tabulate
from sitecal_shared.results import AdaptationOutcome


def reissue(
    folder: SiteFolder,
    parent: str,
    draft: Manifest,
    basis: Basis,
    *,
    tuning: Tuning,
    origin: str,
    lineage: Lineage,
    adaptation: AdaptationOutcome | None = None,
) -> Release:
    """`draft` is the parent's manifest, with any change but to its calibration."""
    masks = draft.study.model.segments
    calibration, measured = (
        recalibrated(basis.scores, draft.study) if masks else _of_sets(draft, basis, tuning)
    )
    manifest = draft.model_copy(update={"calibration": calibration, "parent": parent})
    issue = load_issue(folder, parent)
    issue = issue.model_copy(
        update={
            "adaptation": adaptation or issue.adaptation,
            "time": datetime.now(UTC),
            "origin": origin,
            "held_out": Measured.of(measured),
            "test": None,
            "lineage": lineage,
        }
    )
    pipeline = load_pipeline(folder.pipelines, manifest.pipeline_sha256)
    release = Release(manifest.name, manifest, pipeline)
    publish_release(folder, release, issue, basis)
    return release


def _of_sets(draft: Manifest, basis: Basis, tuning: Tuning) -> tuple[Calibration, Evaluation]:
    alpha = draft.study.calibration.alpha
    calibration, decisions = CalibrationData(
        scores=basis.scores,
        calibrates=np.ones(len(basis), dtype=np.bool_),
        contributed=basis.contributed,
        floors={alpha: draft.floors_at(alpha)},
        tuning=tuning,
    ).decide(draft.study)
    ungrouped = draft.study.model_copy(update={"groups": {}})
    tables = tabulate(Outcomes(basis.scores, decisions, levels={}), ungrouped)
    return calibration, evaluate(tables, ungrouped, exact=True)
