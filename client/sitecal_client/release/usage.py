"""What each patient did for a pipeline. No guarantee covers one who shaped it."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from sitecal_client.cases.cohort import Cohort
from sitecal_client.cases.splits import Assignment
from sitecal_client.folder import SiteFolder
from sitecal_shared.arrays import Ints
from sitecal_shared.errors import SitecalError
from sitecal_shared.roles import Split
from sitecal_shared.storage.atomic import write_bytes

_SLIDE_COLUMNS = ["slide", "digest"]


def save_usage(
    path: Path,
    cohort: Cohort,
    assignment: Assignment,
    shaped_it: Ints,
    gate_setters: Collection[str],
) -> None:
    """`gate_setters` are the tuning patients whose own distance is the gate's cut-off."""
    ids = pd.Index(cohort.patients, name="patient")
    shaped = np.isin(np.arange(len(cohort)), shaped_it)
    frame = pd.DataFrame(
        {
            "split": assignment.splits,
            "shaped": shaped,
            "set_gate": ids.isin(gate_setters),
            "slides": "",
        },
        index=ids,
    )
    # Of a patient's items, one that shaped the pipeline, or else that has a part, speaks for all.
    order = np.lexsort((assignment.splits == Split.PREDICT, ~shaped, cohort.owners))
    frame = frame.iloc[order[np.unique(cohort.owners[order], return_index=True)[1]]]
    frame.attrs["version"] = 1
    write_bytes(path, frame.to_parquet())


def save_readapted_usage(path: Path, parent: Path, seen: Mapping[str, Mapping[str, str]]) -> None:
    """For a pipeline whose adapter was made anew, by these patients: each slide, and its digest."""
    frame = read_usage(parent)
    frame = frame[frame["slides"] == ""]
    new = [patient for patient in seen if not (patient in frame.index and frame["shaped"][patient])]
    rows = pd.DataFrame(
        {"split": Split.PREDICT.value, "shaped": True, "set_gate": False},
        index=pd.Index(new, name="patient", dtype="str"),
    ).assign(slides=[json.dumps(seen[patient]) for patient in new])
    frame = pd.concat([frame.drop(new, errors="ignore"), rows])
    frame.attrs["version"] = 1
    write_bytes(path, frame.to_parquet())


def slides_that_shaped(folder: SiteFolder, pipeline: str) -> pd.DataFrame:
    """The `slide` and `digest` of each that trained, tuned or adapted this pipeline."""
    usage = read_usage(folder.usage(pipeline))
    daily = [pair for slides in usage["slides"] if slides for pair in json.loads(slides).items()]
    studied = studied_slides(folder, usage.index[usage["shaped"]])
    return pd.concat([studied, pd.DataFrame(daily, columns=_SLIDE_COLUMNS)])


def studied_slides(folder: SiteFolder, patients: Collection[str]) -> pd.DataFrame:
    """From every study's table, since an earlier one may have made the model."""
    tables = [pd.read_parquet(own.cases) for own in folder.studies() if own.cases.exists()]
    theirs = [table.loc[table["patient"].isin(patients), _SLIDE_COLUMNS] for table in tables]
    return pd.concat(theirs or [pd.DataFrame(columns=_SLIDE_COLUMNS)])


def read_usage(path: Path) -> pd.DataFrame:
    try:
        return pd.read_parquet(path)
    except (OSError, ValueError) as error:
        raise SitecalError(f"Cannot read {path} ({error}). Restore it from a backup.") from error


def load_usage(path: Path, patients: list[str]) -> pd.DataFrame:
    """`split` and `shaped` for each patient, known or new."""
    known = read_usage(path).reindex(patients)
    return pd.DataFrame(
        {"split": known["split"].fillna(Split.PREDICT.value), "shaped": known["shaped"].eq(True)}
    )
