"""What each patient did for a pipeline. No guarantee covers one who shaped it."""

import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from sitecal_client.cases.cohort import Cohort
from sitecal_client.cases.splits import Assignment
from sitecal_shared.arrays import Ints
from sitecal_shared.errors import SitecalError
from sitecal_shared.roles import Split
from sitecal_shared.storage.atomic import write_bytes


def save_usage(path: Path, cohort: Cohort, assignment: Assignment, shaped_it: Ints) -> None:
    shaped = np.isin(np.arange(len(cohort)), shaped_it)
    frame = pd.DataFrame(
        {"split": assignment.splits, "shaped": shaped, "set_gate": False, "slides": ""},
        index=pd.Index(cohort.patients, name="patient"),
    )
    # Of a patient's items, one that shaped the pipeline, or else that has a part, speaks for all.
    order = np.lexsort((assignment.splits == Split.PREDICT, ~shaped, cohort.owners))
    frame = frame.iloc[order[np.unique(cohort.owners[order], return_index=True)[1]]]
    frame.attrs["version"] = 1
    write_bytes(path, frame.to_parquet())


def note_gate_setters(path: Path, patients: Collection[str]) -> None:
    """The tuning patients whose own distance is the gate's cut-off."""
    frame = read_usage(path)
    write_bytes(path, frame.assign(set_gate=frame.index.isin(patients)).to_parquet())


def save_readapted_usage(path: Path, parent: Path, seen: Mapping[str, Sequence[str]]) -> None:
    """For a pipeline whose adapter was made anew, from these patients' slides alone."""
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


def slides_adapted_on(usage: pd.DataFrame) -> list[str]:
    """In daily use. A study's own table has the slides of those who shaped its model."""
    return [slide for slides in usage["slides"] if slides for slide in json.loads(slides)]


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
