"""The files in which studies copied a patient's rows or features."""

import shutil
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import pandas as pd

from sitecal_client.cases.export import as_written, write_csv
from sitecal_client.folder import SiteFolder, StudyFolder
from sitecal_client.release.scratch import remove_abandoned_scratch
from sitecal_client.stages.saved import load_opened
from sitecal_shared.storage.atomic import discard, drafts_in, write_bytes
from sitecal_shared.storage.documents import save_document


def simulated_table(folder: SiteFolder) -> Path | None:
    """The case table, if a simulation wrote it. Any other is the operator's."""
    path = folder.root / "cases.parquet"
    with suppress(OSError, ValueError):
        if "patient_ids" in pd.read_parquet(path).attrs:
            return path
    return None


def slides_in(table: Path, patient: str) -> list[str]:
    if not table.exists():
        return []
    rows = pd.read_parquet(table)
    return rows["slide"][rows["patient"] == patient].tolist()


def erase_copies(folder: SiteFolder, patient: str, slides: Collection[str]) -> None:
    """Case tables go last: if this is cut short, they say again which slides to erase."""
    remove_abandoned_scratch(folder)
    # A store of bags is a cache with no index of names, so all of it goes.
    for store in folder.bags.glob("bags-*"):
        shutil.rmtree(store)
    _remove_drafts(folder)
    _remove_if_named(folder.last_error, [patient, *slides])
    for copy in (folder.predictions, folder.root / "splits.csv"):
        _erase_rows(copy, "patient", [patient])
    for study in folder.studies():
        _erase_from_study(study, patient, slides)
    if table := simulated_table(folder):
        _erase_cases(table, patient)


def _erase_from_study(study: StudyFolder, patient: str, slides: Collection[str]) -> None:
    if slides_in(study.cases, patient):
        # Only an unfinished study needs these, and it cannot go on without the patient.
        shutil.rmtree(study.rounds, ignore_errors=True)
        shutil.rmtree(study.root / "tables", ignore_errors=True)
    for table in (study.predictions, study.splits):
        _erase_rows(table, "patient", [patient])
    _erase_rows(study.missing, "slide", slides)
    if (opened := load_opened(study)) and set(slides) & set(opened.missing_slides):
        kept = tuple(slide for slide in opened.missing_slides if slide not in slides)
        save_document(study.opened, opened.model_copy(update={"missing_slides": kept}))
    _erase_cases(study.cases, patient)


def _erase_rows(path: Path, column: str, names: Collection[str]) -> None:
    if path.exists():
        rows = pd.read_csv(path, dtype=str, keep_default_na=False)
        if (theirs := rows[column].isin(names) | rows[column].map(as_written).isin(names)).any():
            write_csv(rows[~theirs], path)


def _erase_cases(path: Path, patient: str) -> None:
    if slides_in(path, patient):
        rows = pd.read_parquet(path)
        write_bytes(path, rows[rows["patient"] != patient].to_parquet(index=False))


def _remove_if_named(path: Path, names: Collection[str]) -> None:
    text = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
    if any(name in text or repr(name)[1:-1] in text for name in names):
        path.unlink()


def _remove_drafts(folder: SiteFolder) -> None:
    """What a killed process left half written. No step of a study runs meanwhile."""
    places = ("bags", "studies/**", "usage", "calibrations", "pipelines", "releases")
    drafts = [draft for place in places for draft in drafts_in(folder.root, place)]
    # Other writers share the root, and their drafts last for milliseconds.
    if in_root := drafts_in(folder.root, "."):
        time.sleep(1)
    for draft in drafts + in_root:
        discard(draft)
