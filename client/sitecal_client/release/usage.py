"""What each patient did for a pipeline. No guarantee covers one who shaped it."""

from pathlib import Path

import numpy as np
import pandas as pd

from sitecal_client.cases.cohort import Cohort
from sitecal_client.cases.splits import Assignment
from sitecal_shared.arrays import Ints
from sitecal_shared.errors import SitecalError
from sitecal_shared.roles import Split
from sitecal_shared.storage.atomic import published


def save_usage(path: Path, cohort: Cohort, assignment: Assignment, shaped_it: Ints) -> None:
    frame = pd.DataFrame(
        {"split": assignment.splits, "shaped": np.isin(np.arange(len(cohort)), shaped_it)},
        index=pd.Index(cohort.patients, name="patient"),
    )
    frame.attrs["version"] = 1
    with published(path) as draft:
        frame.to_parquet(draft)


def load_usage(path: Path, patients: list[str]) -> pd.DataFrame:
    """`split` and `shaped` for each patient, known or new."""
    try:
        known = pd.read_parquet(path).reindex(patients)
    except (OSError, ValueError) as error:
        raise SitecalError(f"Cannot read {path} ({error}). Restore it from a backup.") from error
    return pd.DataFrame(
        {"split": known["split"].fillna(Split.PREDICT.value), "shaped": known["shaped"].eq(True)}
    )
