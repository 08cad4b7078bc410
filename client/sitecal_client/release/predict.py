"""Predicting a table of patients by hand.

Nothing says how they were chosen, so they count for neither drift nor audit.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from sitecal_client.bags.features import open_features
from sitecal_client.cases.columns import Columns
from sitecal_client.daily.drift import is_suspended
from sitecal_client.daily.forgotten import Forgotten
from sitecal_client.folder import SiteFolder
from sitecal_client.patients import gather_patients
from sitecal_client.release.new_cases import new_cohort, read_new_cases, with_slides_that_shaped
from sitecal_client.release.predictions import prediction_table, without_guarantee
from sitecal_client.release.release import Release, load_release
from sitecal_client.release.scoring import score_patients
from sitecal_client.release.scratch import scratch_bags
from sitecal_client.release.usage import load_usage
from sitecal_shared.errors import SitecalError


@dataclass(frozen=True)
class Predicted:
    table: pd.DataFrame
    release: Release
    missing: pd.DataFrame  # the patient and slide of each slide without features
    without_features: tuple[str, ...]  # patients who have no row in the table
    shaped_the_model: tuple[str, ...]
    from_other_sites: tuple[str, ...]
    forgotten: int  # patients, who have no row either
    suspended: bool  # by a drift alarm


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
    study = release.manifest.study_to_predict
    given = read_new_cases(cases, slides, columns, settings, study)
    frame = Forgotten(folder).removed_from(given)
    if frame.empty:
        raise SitecalError("This site has forgotten every patient in the table. Give others.")
    listed = new_cohort(frame, study, settings)
    with scratch_bags(folder) as bags:
        patients = gather_patients(listed, open_features(features), settings, store_folder=bags)
        rows = np.arange(len(patients.cohort))
        scores = score_patients(release.pipeline, study, patients, rows, folder.split_key())

    ids = patients.ids(rows)
    usage = load_usage(folder.usage(release.manifest.pipeline_sha256), ids)
    others = [site for site in frame["site"].unique() if release.manifest.is_other_site(site)]
    elsewhere = usage.index.isin(frame["patient"][frame["site"].isin(others)])
    suspended = is_suspended(folder, release.manifest)
    renamed = usage.index.isin(with_slides_that_shaped(frame, folder, release.manifest))
    shaped = usage["shaped"].to_numpy() | renamed
    decisions = without_guarantee(
        release.manifest.calibration.predict(scores), shaped | elsewhere | suspended
    )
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
        forgotten=given["patient"].nunique() - len(listed),
        suspended=suspended,
    )
