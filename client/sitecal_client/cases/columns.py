"""Which column of a table holds what."""

import re
from collections.abc import Sequence

from pydantic import Field

from sitecal_shared.errors import SitecalError
from sitecal_shared.record import Record
from sitecal_shared.text import fold

GROUP_PREFIX = "group:"

# The first that a table has is used. GDC's `case_id` is a UUID, so its barcodes come before it.
USUAL_NAMES: dict[str, tuple[str, ...]] = {
    "patient": (
        "patient_id",
        "patient",
        "cases.submitter_id",
        "case_submitter_id",
        "case_id",
        "submitter_id",
        "bcr_patient_barcode",
        "TCGA participant barcode",
        "patient_barcode",
        "patient_number",
        "participant_id",
        "subject_id",
        "case",
    ),
    "slide": ("slide_id", "slide", "filename", "slide_name"),
    "label": ("label",),
    "split": ("split",),
    "site": ("site",),
}
SITE_LIKE = re.compile(
    r"(?<![a-z])(hospital|institution|centre|center|clinic|site)(?![a-z])", re.IGNORECASE
)
_USUAL_GROUP_NAMES = {
    "sex": ("sex_at_birth", "demographic.sex_at_birth", "gender", "demographic.gender"),
}


class Columns(Record):
    """None finds a column by its usual names. An empty name leaves the column unread."""

    patient: str | None = None
    slide: str | None = None
    label: str | None = None
    split: str | None = None
    site: str | None = None
    groups: dict[str, str] = Field(default_factory=dict)  # study group -> column


def usual_names(field: str) -> tuple[str, ...]:
    if field == "mask":  # only segmentation reads it
        return ("mask", "mask_file", "mask_path")
    if not field.startswith(GROUP_PREFIX):
        return USUAL_NAMES[field]
    group = field.removeprefix(GROUP_PREFIX)
    return (field, group, *_USUAL_GROUP_NAMES.get(fold(group), ()), f"demographic.{group}")


def header_key(name: str) -> str:
    """`Case ID`, `case-id` and `CaseID` are all `case_id`."""
    return re.sub(r"[\s_.\ufeff-]+", "", fold(name))


def find_column(header: Sequence[str], names: Sequence[str], table: str) -> int | None:
    """The position of the first of `names` that the header has."""
    keys = [header_key(cell) for cell in header]
    for name in names:
        key = header_key(name)
        exact = [position for position, cell in enumerate(header) if cell == name]
        found = exact or [position for position, cell in enumerate(keys) if cell == key]
        if len(found) > 1:
            raise SitecalError(f"{table} has {len(found)} columns called {name!r}. Keep one.")
        if found:
            return found[0]
    return None
