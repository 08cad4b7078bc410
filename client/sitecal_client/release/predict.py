"""Predicting new patients with a site's release."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from sitecal_client.bags.features import open_features
from sitecal_client.cases.cohort import build_cohort
from sitecal_client.cases.columns import Columns
from sitecal_client.cases.table import read_cases
from sitecal_client.folder import SiteFolder
from sitecal_client.patients import gather_patients
from sitecal_client.release.predictions import prediction_table, without_guarantee
from sitecal_client.release.release import Release, load_release
from sitecal_client.release.scoring import score_patients
from sitecal_client.release.usage import load_usage
from sitecal_shared.text import fold


@dataclass(frozen=True)
class Predicted:
    table: pd.DataFrame
    release: Release
    missing: pd.DataFrame  # the patient and slide of each slide without features
    without_features: tuple[str, ...]  # patients who have no row in the table
    shaped_the_model: tuple[str, ...]
    from_other_sites: tuple[str, ...]


def predict(
    folder: SiteFolder,
    cases: Path | pd.DataFrame,
    features: Path | pd.DataFrame,
    *,
    slides: Path | pd.DataFrame | None = None,
    columns: Columns,
    release_name: str | None = None,
) -> Predicted:
    settings = folder.settings()
    release = load_release(folder, release_name)
    study = release.manifest.study
    # Only a group that thresholds depend on has to be in the table.
    needed = {name: study.groups[name] for name in study.groups if name == study.calibration.group}
    frame = read_cases(
        cases,
        slides=slides,
        columns=settings.columns.model_copy(update=columns.model_dump(exclude_defaults=True)),
        groups=list(needed),
        need_labels=False,
    )
    listed = build_cohort(frame, study.model_copy(update={"groups": needed}), words=settings.words)
    # Inside the site's folder, since a shared temporary one may be small or open to others.
    with TemporaryDirectory(prefix=".predict-", dir=folder.root) as scratch:
        patients = gather_patients(
            listed, open_features(features), settings, store_folder=Path(scratch) / "bags"
        )
        rows = np.arange(len(patients.cohort))
        scores = score_patients(release.pipeline, study, patients, rows, folder.split_key())

    ids = patients.ids(rows)
    usage = load_usage(folder.usage(release.manifest.pipeline_sha256), ids)
    others = {fold(site) for site in release.manifest.sites} - {fold(settings.name)}
    elsewhere = usage.index.isin(frame["patient"][frame["site"].map(fold).isin(others)])
    shaped = usage["shaped"].to_numpy()
    decisions = without_guarantee(release.manifest.calibration.predict(scores), shaped | elsewhere)
    return Predicted(
        table=prediction_table(
            release,
            patients.cohort,
            rows,
            splits=list(usage["split"]),
            scores=scores,
            decisions=decisions,
        ),
        release=release,
        missing=frame.loc[frame["slide"].isin(patients.missing_slides), ["patient", "slide"]],
        without_features=patients.without_features,
        shaped_the_model=tuple(patients.ids(rows[shaped])),
        from_other_sites=tuple(patients.ids(rows[elsewhere])),
    )
