"""Reading a case table into one row of text for each slide."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from sitecal_client.cases.columns import GROUP_PREFIX, USUAL_NAMES, Columns
from sitecal_client.cases.fields import (
    locate_fields,
    no_column,
    open_for,
    read_fields,
    wanted_fields,
)
from sitecal_client.cases.inference import infer_classes, infer_groups
from sitecal_client.cases.patients import join_patients, settle_patients
from sitecal_client.cases.reading import Table
from sitecal_client.cases.words import plain, respell, tidy, word_key
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.roles import Split

__all__ = ["infer_classes", "infer_groups", "read_cases"]

_SPLIT_WORDS = {
    Split.TRAIN.value: ("training",),
    Split.TUNE.value: ("tuning", "val", "valid", "validate", "validation", "dev"),
    Split.CALIBRATE.value: ("calibration", "calib", "cal"),
    Split.TEST.value: ("testing", "holdout", "hold-out", "held-out"),
    "": ("any",),
}
SPLIT_OF = {word: split for split, words in _SPLIT_WORDS.items() for word in (split, *words)}
_TCGA_PATIENT = r"(?i)^(?:.*[/\\])?(TCGA-[A-Z0-9]{2}-[A-Z0-9]{4})(?:[-._][^/\\]*)?$"
ROUNDED_ID = r"\d[.,]\d+[Ee]\+\d\d"


def read_cases(
    source: Path | pd.DataFrame,
    *,
    slides: Path | pd.DataFrame | None = None,
    columns: Columns = Columns(),  # noqa: B008 (immutable)
    groups: Sequence[str] | None = None,
    need_labels: bool = True,
    items: bool = False,
    masks: bool = False,
) -> pd.DataFrame:
    """The columns `patient`, `slide`, `label`, `split`, `site` and `group:<name>`.

    With `slides`, `source` has a row for each patient. `groups=None` reads sex and race if they
    are there. `attrs["patient_ids"]` is False where a slide had to stand for a patient.
    With `items`, one patient's rows may differ in label, and a blank one stays blank.
    With `masks`, labels are left unread, and a column `mask` is kept if there is one.
    """
    wanted = wanted_fields(columns, groups)
    if masks:
        wanted, need_labels = wanted | {"label": "", "mask": None}, False
    if slides is None:
        tables = [open_for(source, wanted, "The case table")]
    else:
        of_patients = {
            field: name for field, name in wanted.items() if field not in ("slide", "mask")
        }
        tables = [
            open_for(source, of_patients, "The patient table"),
            open_for(slides, wanted, "The slide table"),
        ]
    if groups is None:
        wanted |= {
            name: None
            for name in tables[0].header
            if name.startswith(GROUP_PREFIX) and name not in wanted
        }
    located = locate_fields(tables, wanted)
    if slides is not None:
        located[0].pop("slide", None)
    _require_columns(tables, located, need_labels)

    parts = [
        tidy_fields(read_fields(*pair), pair[0].name) for pair in zip(tables, located, strict=True)
    ]
    frame = parts[0] if slides is None else join_patients(*parts)
    has_ids = tables[0].attrs.get("patient_ids") is not False
    if "patient" not in frame:
        frame, has_ids = patients_from_slides(frame)
    if "mask" not in frame:
        wanted.pop("mask", None)
    fields = [
        field for field in wanted if field in frame or field in USUAL_NAMES or groups is not None
    ]
    frame = frame.assign(**{field: "" for field in fields if field not in frame})[fields]
    settled = ("split", "site") if items else ("label", "split", "site")
    frame = _each_slide_once(settle_patients(frame, settled))
    frame.attrs = {"patient_ids": has_ids}
    return frame


def _require_columns(tables: list[Table], located: list[dict[str, int]], need_labels: bool) -> None:
    if "slide" not in located[-1]:
        other_cure = " A table of patients needs a slide table too." if len(tables) == 1 else ""
        raise no_column(tables[-1:], "slide column", f"Name it, or call it 'slide'.{other_cure}")
    for table, positions in zip(tables, located, strict=True):
        if len(tables) > 1 and "patient" not in positions:
            raise no_column([table], "patient column", "Name it, or call it 'patient'.")
    if need_labels and not any("label" in positions for positions in located):
        raise no_column(tables, "label column", "Name it, or call it 'label'.")


def tidy_fields(rows: pd.DataFrame, name: str) -> pd.DataFrame:
    for field in list(rows):
        if field in ("patient", "slide"):
            _check_ids(rows[field], name)
        elif field == "split":
            rows[field] = split_names(rows[field], name)
        elif field != "mask":
            rows[field] = respell(rows[field], tidy if field == "site" else plain)
    return rows


def _check_ids(ids: pd.Series, name: str) -> None:
    if len(blank := ids.index[ids == ""]):
        rows = listing(blank).replace("'", "")
        raise SitecalError(
            f"{name} has no {ids.name} in row {rows}. Fill it in, or remove the row."
        )
    if len(rounded := ids[ids.str.fullmatch(ROUNDED_ID)]):
        raise SitecalError(
            f"{name}, row {rounded.index[0]}: a spreadsheet has rounded the {ids.name} id "
            f"{rounded.iloc[0]!r}. Export the table again, with that column as text."
        )


def is_split(word: str) -> bool:
    return word_key(word) in SPLIT_OF


def split_names(words: pd.Series, name: str) -> pd.Series:
    if unknown := sorted(word for word in words.unique() if not is_split(word)):
        raise SitecalError(
            f"{name} has the split {listing(unknown)}. Write train, tune, calibrate or test, "
            "leave the cell blank, or rename the column if it means something else."
        )
    return respell(words, lambda word: SPLIT_OF[word_key(word)])


def patients_from_slides(frame: pd.DataFrame) -> tuple[pd.DataFrame, bool]:
    """A TCGA barcode names its patient, whose slides must not be split apart."""
    is_barcode = frame["slide"].str.match(_TCGA_PATIENT)
    barcodes = frame["slide"].str.replace(_TCGA_PATIENT, r"\1", regex=True).str.upper()
    return frame.assign(patient=barcodes.where(is_barcode, frame["slide"])), bool(is_barcode.all())


def _each_slide_once(frame: pd.DataFrame) -> pd.DataFrame:
    if not frame["slide"].is_unique:
        frame = frame.drop_duplicates()
        if len(repeated := frame["slide"][frame["slide"].duplicated()].unique()):
            raise SitecalError(
                f"The slide {listing(repeated)} is listed twice, with other details. "
                "Keep the right row, or name a slide column that tells the slides apart."
            )
    return frame.reset_index(drop=True)
