"""Patient ids under a name that was not recognised, without which a patient's slides would fall
on both sides of a split."""

import re
from collections.abc import Collection, Mapping

import pandas as pd

from sitecal_client.cases.cells import DATE, cell_text
from sitecal_client.cases.columns import SITE_LIKE, header_key
from sitecal_client.cases.reading import Table
from sitecal_client.cases.words import plain, respell
from sitecal_shared.errors import SitecalError, listing

_PATIENT_NAME = re.compile(
    r"(pat(ient(en|in|e)?)?|pa[cz]iente|pt|subject|participant|donor|person|case|fall)"
    r"(id|nr|no|num|nummer|number|code|key|name|#)?|pid|mrn"
)
_FRACTION = re.compile(r"[-+]?\d*[.,]\d+(e[-+]?\d+)?%?|.*\de-\d+", re.IGNORECASE)
_DAY = rf"{DATE}.*|(\d{{4}}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.](19|20)\d\d)([ T].*)?"
_FIRST_ROWS = 200
_FEWEST_PATIENTS = 10
_OLDEST = 120
_USUAL_SLIDES_EACH = 4


def refuse_unread_patients(
    table: Table, fields: Mapping[str, int], used: Collection[int] = ()
) -> None:
    """For a table in which no patient column was found. `used` are other columns that are read."""
    taken = {*fields.values(), *used}
    spare = _without_measurements(table, [at for at in range(len(table.header)) if at not in taken])
    if not spare:
        return
    known = {field: fields[field] for field in ("slide", "label") if field in fields}
    rows = table.text(known | {str(at): at for at in spare})
    if "slide" in rows:
        rows = rows.drop_duplicates("slide")
    labels = respell(rows["label"], plain) if "label" in rows else pd.Series("", rows.index)
    suspects = [at for at in spare if _could_be_ids(table.header[at], rows[str(at)], labels)]
    if suspects:
        names = [
            table.header[at] for at in sorted(suspects, key=lambda at: -rows[str(at)].nunique())
        ]
        raise SitecalError(
            f"{table.name} has no patient column that sitecal knows, and {listing(names)} may "
            "hold patient ids: some rows share a value. One patient's slides must stay together, "
            "or errors are understated and the guarantee is false. Name the column, as in "
            f"--patient-column {names[0]!r}, or call it 'patient'. If every slide is another "
            "patient's, give --patient-column ''. In site.toml and Python, the key is "
            "columns.patient."
        )


def _without_measurements(table: Table, positions: list[int]) -> list[int]:
    """By their first rows, so that thousands of columns of features are not read whole."""
    if not positions:
        return []
    first = next(table.chunks(positions)).head(_FIRST_ROWS).to_numpy(object)
    return [
        at
        for at, cells in zip(positions, first.T, strict=True)
        if _is_named_so(table.header[at])
        or not any(_FRACTION.fullmatch(cell_text(cell).strip()) for cell in cells)
    ]


def _is_named_so(name: str) -> bool:
    return bool(_PATIENT_NAME.fullmatch(header_key(name)))


def _could_be_ids(name: str, cells: pd.Series, labels: pd.Series) -> bool:
    values = respell(cells, plain)
    values = values[values != ""]
    distinct = values.drop_duplicates()
    if len(distinct) == len(values):
        return False  # nobody has two slides, so nothing is lost
    if _is_named_so(name):
        return True
    if len(distinct) < _FEWEST_PATIENTS or 2 * len(values) < len(cells):
        return False
    if distinct.str.fullmatch(_DAY).all():
        return False
    keeps_label = _keeps_label(values, labels)
    if distinct.str.fullmatch(r"-?(0|[1-9]\d*)").all():
        numbers = distinct.astype(float)
        if numbers.max() <= _OLDEST:  # an age or a score, unless it counts patients from the first
            return keeps_label and bool(numbers.min() in (0, 1))
        return keeps_label or bool(numbers.min() >= 10_000 and distinct.str.len().nunique() == 1)
    few_each = len(values) <= _USUAL_SLIDES_EACH * len(distinct)
    if distinct.str.contains(r"\d").all():
        return few_each or keeps_label
    return few_each and not SITE_LIKE.search(name)


def _keeps_label(values: pd.Series, labels: pd.Series) -> bool:
    """Rows of one patient share a label, and rows of one age need not. Nor is it a label's code."""
    labels = labels.loc[values.index]
    rows = pd.DataFrame({"value": values, "label": labels})[labels != ""]
    count, kinds = rows["value"].nunique(), rows["label"].nunique()
    repeats, changes = len(rows) - count, len(rows.drop_duplicates()) - count
    shared = rows["value"][rows["value"].duplicated()].nunique()
    return kinds > 1 and count > 2 * kinds and repeats > 0 and changes <= shared / 10
