"""Reading a case table into one row of text for each slide."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from sitecal_client.cases.columns import GROUP_PREFIX, USUAL_NAMES, Columns
from sitecal_client.cases.fields import (
    Wanted,
    locate_fields,
    open_for,
    read_fields,
    require_columns,
    wanted_fields,
)
from sitecal_client.cases.patients import join_patients, patients_from_slides, settle_patients
from sitecal_client.cases.reading import GivenTable, Table, open_table
from sitecal_client.cases.unread_patients import refuse_unread_patients
from sitecal_shared.errors import SitecalError, listing


def read_cases(
    source: GivenTable,
    *,
    slides: GivenTable | None = None,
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
        # Tables from two sources both tend to have sex and race, each in its own words.
        for field in located[0]:
            if field.startswith(GROUP_PREFIX) and wanted[field] is None:
                located[1].pop(field, None)
    _require_columns(tables, wanted, located, need_labels)

    parts = [read_fields(*pair) for pair in zip(tables, located, strict=True)]
    frame = parts[0] if slides is None else join_patients(*parts)
    has_ids = tables[0].attrs.get("patient_ids") is not False
    if "patient" not in frame:
        frame, has_ids = patients_from_slides(frame)
        if not has_ids and columns.patient is None:
            refuse_unread_patients(tables[0], located[0])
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


def columns_of(path: Path, columns: Columns) -> Columns:
    """A table that `read_cases` made, as a simulated site's is, no longer has the user's names."""
    is_made = path.suffix == ".parquet" and "patient_ids" in open_table(path, (), "").attrs
    return Columns() if is_made else columns


def _require_columns(
    tables: list[Table], wanted: Wanted, located: list[dict[str, int]], need_labels: bool
) -> None:
    lacking = {
        "patient": len(tables) > 1 and not all("patient" in positions for positions in located),
        "slide": "slide" not in located[-1],
        "label": need_labels and not any("label" in positions for positions in located),
    }
    of_patients = lacking["slide"] and len(tables) == 1 and "patient" in located[0]
    hint = ["A table of patients needs a slide table too."] * of_patients
    hint += ["If nobody has a diagnosis yet, add an empty column 'label'."] * lacking["label"]
    require_columns(tables, wanted, located, [f for f, lacks in lacking.items() if lacks], *hint)


def _each_slide_once(frame: pd.DataFrame) -> pd.DataFrame:
    if not frame["slide"].is_unique:
        frame = frame.drop_duplicates()
        if len(repeated := frame["slide"][frame["slide"].duplicated()].unique()):
            raise SitecalError(
                f"The slide {listing(repeated)} is listed twice, with other details. "
                "Keep the right row, or name a slide column that tells the slides apart."
            )
    return frame.reset_index(drop=True)
