"""Splits in a study that trains nothing. Whoever shaped the model never calibrates or tests it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from sitecal_client.bags.names import file_key
from sitecal_client.cases.cohort import Cohort
from sitecal_client.cases.export import as_written
from sitecal_client.cases.splits import Assignment, assign_splits
from sitecal_client.folder import SiteFolder, SiteSettings, StudyFolder
from sitecal_client.release.usage import read_usage
from sitecal_shared.conformal.ranks import fewest_patients
from sitecal_shared.errors import SitecalError
from sitecal_shared.protocol.pinned import PinnedModel
from sitecal_shared.roles import Role, Split
from sitecal_shared.storage.atomic import write_bytes
from sitecal_shared.study import Study


def site_splits(
    cohort: Cohort, study: Study, settings: SiteSettings, key: bytes, *, late: bool, trains: bool
) -> Assignment:
    if not trains:
        return _evaluation_splits(cohort, study, key=key, role=settings.role)
    fewest = fewest_patients(study.calibration)
    return assign_splits(cohort, key=key, fewest_to_calibrate=fewest, role=settings.role, late=late)


def _evaluation_splits(
    cohort: Cohort, study: Study, *, key: bytes, role: Role | None
) -> Assignment:
    named = np.array([split or "" for split in cohort.named_splits], dtype="U9")
    shaped = np.isin(named, [Split.TRAIN, Split.TUNE])
    rest = cohort.without_slides(s for row in np.flatnonzero(shaped) for s in cohort.slides[row])
    # Only adaptation needs patients set aside, to judge it. Otherwise the model is taken as it is.
    adapts = study.adaptation.method != "none" and not study.model.locked
    fewest = fewest_patients(study.calibration)
    assigned = assign_splits(rest, key=key, fewest_to_calibrate=fewest, role=role, late=True)
    if not adapts and assigned.role is not Role.PREDICT:
        assigned = assign_splits(rest, key=key, fewest_to_calibrate=fewest, role=Role.CALIBRATE)
    # A tuning patient is scored again, which takes a class and a model that sitecal can run.
    tunes = (named == Split.TUNE) & (cohort.labels >= 0) & (study.model.locked is None)
    splits = np.where(tunes, Split.TUNE, Split.TRAIN).astype("U9")
    splits[~shaped] = assigned.splits
    return replace(assigned, splits=splits)


def marking_earlier_patients(
    frame: pd.DataFrame, folder: SiteFolder, settings: SiteSettings, model: PinnedModel
) -> pd.DataFrame:
    """The case table, with the part that each patient had in the study that made the model."""
    earlier = folder.study(model.study_id)
    if not earlier.cases.exists() or not earlier.splits.exists():
        _require_a_stranger(settings, model)
        return frame
    cases, splits = pd.read_parquet(earlier.cases), _earlier_splits(folder, model)
    keys, marked = frame["slide"].map(file_key), frame["split"]
    for split in (Split.TUNE, Split.TRAIN):
        patients = set(splits["patient"][splits["split"] == split])
        # A slide gives its patient away, under whatever id they are listed now.
        theirs = cases[cases["patient"].isin(patients)]
        known = keys.isin(theirs["slide"].map(file_key))
        if "digest" in frame:  # once the features have been read
            known |= frame["digest"].isin(theirs["digest"].dropna())
        same = frame["patient"].isin({*patients, *frame["patient"][known]})
        marked = marked.mask(same, split.value)
    return frame.assign(split=marked)


def note_earlier_patients(usage: Path, folder: SiteFolder, model: PinnedModel) -> None:
    """Add those who shaped the model in its own study, and whom this one's table leaves out."""
    if not folder.study(model.study_id).splits.exists():
        return
    known, splits = read_usage(usage), _earlier_splits(folder, model)
    shaped = splits[splits["split"].isin([Split.TRAIN, Split.TUNE])].drop_duplicates("patient")
    rows = shaped.set_index("patient")[["split"]].assign(shaped=True, set_gate=False, slides="")
    frame = pd.concat([known, rows[~rows.index.isin(known.index)]])
    frame.attrs = known.attrs
    write_bytes(usage, frame.to_parquet())


def _earlier_splits(folder: SiteFolder, model: PinnedModel) -> pd.DataFrame:
    return saved_splits(folder.study(model.study_id))


def saved_splits(study: StudyFolder) -> pd.DataFrame:
    table = pd.read_csv(study.splits, dtype=str, keep_default_na=False)
    return table.assign(patient=table["patient"].map(as_written))


def _require_a_stranger(settings: SiteSettings, model: PinnedModel) -> None:
    if settings.name in model.trained_by and model.study_id not in settings.marked_studies:
        raise SitecalError(
            f"A site called {settings.name!r} trained this model, in study {model.study_id}, and "
            "this folder has no record of which patients did. Restore studies/"
            f"{model.study_id} from a backup. Or mark them all 'train' in the split column (none, "
            f'if that was another hospital), and add marked_studies = ["{model.study_id}"] to '
            "site.toml."
        )
