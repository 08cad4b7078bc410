"""The table of predictions, one row for each patient, or for each item."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sitecal_client.cases.cohort import Cohort
from sitecal_client.cases.export import write_csv
from sitecal_client.folder import SiteFolder
from sitecal_shared.arrays import Flags, Ints
from sitecal_shared.conformal.patients import Decisions, Reason, Scores
from sitecal_shared.errors import SitecalError

if TYPE_CHECKING:
    from sitecal_client.release.release import Release

FIRST_COLUMNS = b"site,patient,split,label,p_"


def without_guarantee(decisions: Decisions, uncovered: Flags) -> Decisions:
    """Refer patients who are not exchangeable with the calibration patients."""
    reasons = np.where(uncovered & decisions.passed, Reason.NO_GUARANTEE, decisions.reasons)
    return replace(decisions, reasons=reasons)


def prediction_table(
    release: "Release",
    cohort: Cohort,
    rows: Ints,
    *,
    splits: list[str],
    scores: Scores,
    decisions: Decisions,
) -> pd.DataFrame:
    manifest = release.manifest
    names = {"site": manifest.site, "release": release.name}
    return decided_rows(cohort, rows, manifest.study.classes, splits, scores, decisions, **names)


def decided_rows(
    cohort: Cohort,
    rows: Ints,
    classes: Sequence[str],
    splits: list[str],
    scores: Scores,
    decisions: Decisions,
    *,
    site: str,
    release: str,
) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "site": site,
            "patient": [cohort.patients[row] for row in rows],
            "split": splits,
            "label": [cohort.label_names[row] for row in rows],
            **{f"p_{name}": p for name, p in zip(classes, scores.probabilities.T, strict=True)},
            "set": ["|".join(compress(classes, members)) for members in decisions.sets.tolist()],
            "decision": np.where(decisions.reported, "report", "refer"),
            "reason": decisions.reasons,
            "ood_score": scores.ood,
            "epistemic": scores.epistemic,
            "aleatoric": scores.aleatoric,
            "release": release,
        }
    )
    return cohort.naming_items(table, rows)


def require_replaceable(path: Path, folder: SiteFolder, header: bytes = FIRST_COLUMNS) -> None:
    require_predictions_file(path, kept=[folder.predictions], header=header)


def require_predictions_file(
    path: Path, *, kept: Sequence[Path], header: bytes = FIRST_COLUMNS
) -> None:
    """New predictions may replace earlier ones, but no other file, and none that is `kept`."""
    if path.suffix.lower() in (".xlsx", ".xls", ".parquet", ".tsv", ".json"):
        raise SitecalError(f"This is written as CSV. Give --out a name such as {path.stem}.csv.")
    if not path.exists():
        return
    if path.is_file() and path.resolve() not in [own.resolve() for own in kept]:
        with path.open("rb") as file:
            start = file.read(100)
        if not start or header in start:
            return
    raise SitecalError(f"{path} exists, and would be lost. Give --out the name of a new CSV file.")


def save_predictions(table: pd.DataFrame, missing: pd.DataFrame, path: Path) -> Path:
    """Returns the file that lists the slides without features, which exists if there are any."""
    missing_list = path.with_suffix(".missing.csv")
    write_csv(table, path)
    if len(missing):
        write_csv(missing, missing_list)
    else:
        missing_list.unlink(missing_ok=True)
    return missing_list
