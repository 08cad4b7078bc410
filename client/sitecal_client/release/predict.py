"""Predicting a table of patients by hand.

Nothing says how they were chosen, so they count for neither drift nor audit.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from sitecal_client.bags.features import FeatureSource, open_features
from sitecal_client.cases.columns import Columns
from sitecal_client.daily.drift import is_suspended
from sitecal_client.daily.forgotten import Forgotten
from sitecal_client.external.supplied import SHAPING
from sitecal_client.folder import SiteFolder
from sitecal_client.patients import gather_patients
from sitecal_client.pixels.folder import open_images
from sitecal_client.release.caveats import caveats
from sitecal_client.release.new_cases import (
    new_cohort,
    read_new_answers,
    read_new_cases,
    uncovered_patients,
)
from sitecal_client.release.new_slides import Progress, embed_new_slides, slides_in
from sitecal_client.release.predictions import prediction_table, without_guarantee
from sitecal_client.release.release import Release, load_release
from sitecal_client.release.scoring import score_patients
from sitecal_client.release.scratch import scratch_bags
from sitecal_client.release.usage import slides_that_shaped
from sitecal_shared.arrays import Flags
from sitecal_shared.errors import SitecalError


@dataclass(frozen=True)
class Predicted:
    table: pd.DataFrame
    release: Release
    missing: pd.DataFrame  # the patient and slide of each slide without features, and any reason
    without_features: tuple[str, ...]  # patients who have no row in the table
    shaped_the_model: tuple[str, ...]
    from_other_sites: tuple[str, ...]
    forgotten: int  # patients, who have no row either
    suspended: bool  # by a drift alarm
    caveats: tuple[str, ...]


def predict(
    folder: SiteFolder,
    cases: Path | pd.DataFrame,
    features: Path | pd.DataFrame | None,
    *,
    slides: Path | pd.DataFrame | None = None,
    columns: Columns,
    release_name: str | None = None,
    progress: Progress = lambda doing, done: None,
) -> Predicted:
    """`features` may be a folder of slides. `slides` is a table that says whose each is.

    For a locked model, `features` is its table of probabilities, unless `cases` holds them.
    """
    settings = folder.settings()
    release = load_release(folder, release_name)
    study = release.manifest.study.for_new_patients
    answers = None
    if study.model.locked:
        given, answers = read_new_answers(cases, features, slides, columns, settings, study)
    else:
        given = read_new_cases(cases, slides, columns, settings, study)
    frame = Forgotten(folder).removed_from(given)
    if frame.empty:
        raise SitecalError("This site has forgotten every patient in the table. Give others.")
    listed, faults = new_cohort(frame, study, settings), dict[str, str]()
    with scratch_bags(folder) as bags:
        if answers:
            patients = answers.patients(listed, unscored=())
        else:
            source, faults = _features(folder, release, features, frame, progress)
            patients = gather_patients(
                listed, source, settings, store_folder=bags, model=study.model
            )
        rows = np.arange(len(patients.cohort))
        scores = score_patients(release.pipeline, study, patients, rows, folder.split_key())

    ids = patients.ids(rows)

    def named(chosen: Flags) -> tuple[str, ...]:
        return tuple(dict.fromkeys(patients.ids(rows[chosen])))

    usage = uncovered_patients(folder, release.manifest, frame, ids)
    shaped, elsewhere = (usage[name].to_numpy(copy=True) for name in ("shaped", "elsewhere"))
    known = slides_that_shaped(folder, release.manifest.pipeline_sha256)
    shaped |= patients.bringing(set(known["digest"]))
    suspended = is_suspended(folder, release.manifest)
    if answers:  # the study may never have listed a patient who trained another tool's model
        shaped |= [split in SHAPING for split in patients.cohort.named_splits]
    decisions = without_guarantee(
        release.manifest.of_sets.predict(scores), shaped | elsewhere | suspended
    )
    missing = frame.loc[frame["slide"].isin(patients.missing_slides), ["patient", "slide"]]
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
        missing=missing.assign(reason=missing["slide"].map(faults)) if faults else missing,
        without_features=patients.without_features,
        shaped_the_model=named(shaped),
        from_other_sites=named(elsewhere),
        forgotten=given["patient"].nunique() - frame["patient"].nunique(),
        suspended=suspended,
        caveats=tuple(caveats(release.manifest.of_sets, scores, decisions, ~(shaped | elsewhere))),
    )


def _features(
    folder: SiteFolder,
    release: Release,
    given: Path | pd.DataFrame | None,
    frame: pd.DataFrame,
    progress: Progress,
) -> tuple[FeatureSource, dict[str, str]]:
    """With the reason for each slide that could not be embedded."""
    reads_pixels = release.pipeline.model.backbone is not None
    if given is None:
        what = "patches or slides" if reads_pixels else "embeddings"
        raise SitecalError(f"This release reads {what}. Give their folder as --features.")
    if reads_pixels:
        return open_images(given), {}
    extraction = release.pipeline.extraction
    if not isinstance(given, Path) or not (slides := slides_in(given, extraction)):
        return open_features(given), {}
    slides.require_some(list(frame["slide"]))
    patients = dict(zip(frame["slide"], frame["patient"], strict=True))
    bags = embed_new_slides(folder, extraction, slides, patients, progress=progress)
    if not bags.files:
        reasons = [f"\n  {slide}: {fault}" for slide, fault in bags.faults.items()]
        raise SitecalError(f"No slide could be embedded.{''.join(reasons[:5])}")
    return bags, bags.faults
