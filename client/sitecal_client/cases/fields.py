"""Picking a case table's fields out of the columns that a user's table has."""

from collections.abc import Collection, Mapping, Sequence

import pandas as pd

from sitecal_client.cases.cells import DAMAGED_ID, DATE, damage
from sitecal_client.cases.columns import (
    GROUP_PREFIX,
    USUAL_NAMES,
    Columns,
    find_column,
    usual_names,
)
from sitecal_client.cases.reading import GivenTable, Table, open_table
from sitecal_client.cases.rows import Ragged
from sitecal_client.cases.split_words import split_names
from sitecal_client.cases.words import plain, respell, tidy
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.text import fold

# Each field of the result, and the column that the user named for it.
Wanted = Mapping[str, str | None]
_DEFAULT_GROUPS = ("sex", "race")
_GDC_PRIMARY = "diagnoses.diagnosis_is_primary_disease"


def wanted_fields(columns: Columns, groups: Sequence[str] | None) -> dict[str, str | None]:
    named = {fold(group): column for group, column in columns.groups.items()}
    if groups is None:
        groups = [*(group for group in _DEFAULT_GROUPS if group not in named), *columns.groups]
    elif unknown := named.keys() - set(map(fold, groups)):
        raise SitecalError(
            f"A column is named for {listing(sorted(unknown))}, which the study has no group "
            "for. Add the group to the study, or leave the column out."
        )
    return {field: getattr(columns, field) for field in USUAL_NAMES} | {
        GROUP_PREFIX + group: named.get(fold(group)) for group in groups
    }


def open_for(
    source: GivenTable, wanted: Wanted, what: str, *also: str, ragged: Ragged | None = None
) -> Table:
    """`also` are further columns that it may have."""
    names = [name for field, named in wanted.items() for name in (named, *usual_names(field))]
    return open_table(source, filter(None, [*names, *also]), what, ragged=ragged)


def locate_fields(tables: Sequence[Table], wanted: Wanted) -> list[dict[str, int]]:
    """For each table, the position of each field that it has. `require_columns` goes with it."""
    located: list[dict[str, int]] = [{} for _ in tables]
    for field, named in wanted.items():
        if named == "":
            continue
        names = usual_names(field) if named is None else [named]
        places = [find_column(table.header, names, table.name) for table in tables]
        if all(place is None for place in places):
            continue
        for table, place, positions in zip(tables, places, located, strict=True):
            if place is None and field == "patient":  # each table may have its own name for it
                place = find_column(table.header, usual_names(field), table.name)
            if place is not None:
                positions[field] = place
    return located


def require_columns(
    tables: Sequence[Table],
    wanted: Wanted,
    located: Sequence[Mapping[str, int]],
    lacking: Collection[str],
    *others: str,
) -> None:
    """One message for every wrong name, every needed field that is `lacking`, and `others`."""
    found = {field for positions in located for field in positions}
    wrong = {field: named for field, named in wanted.items() if named and field not in found}
    lines = [
        *(f"Cannot find the column {name!r}. Correct {_option(f)}." for f, name in wrong.items()),
        *(
            f"Cannot find the {field} column. Name it with {_option(field)}, or call it {field!r}."
            for field in lacking
            if field not in wrong
        ),
        *others,
    ]
    if not lines:
        return
    if wanted.get("patient") is None and "patient" not in {*found, *lacking}:
        lines.append(f"If a column holds patient ids, name it too, with {_option('patient')}.")
    raise SitecalError("\n".join(lines) + _headers(tables))


def _option(field: str) -> str:
    if field.startswith(GROUP_PREFIX):
        group = field.removeprefix(GROUP_PREFIX)
        return f"--group-column {group}=COLUMN (in site.toml or Python, columns.groups.{group})"
    return f"--{field}-column (in site.toml or Python, columns.{field})"


def names_held(tables: Sequence[Table], wanted: Wanted) -> dict[str, str | None]:
    """For a site's new patients, whose table need not have every column that its study's had.

    A group that thresholds depend on is still needed, under one name or another.
    """

    def has(names: Sequence[str]) -> bool:
        return any(find_column(table.header, names, table.name) is not None for table in tables)

    def stays(field: str, named: str) -> bool:
        return has([named]) or (field.startswith(GROUP_PREFIX) and not has(usual_names(field)))

    return {f: None if named and not stays(f, named) else named for f, named in wanted.items()}


def read_fields(table: Table, positions: Mapping[str, int]) -> pd.DataFrame:
    """Tidy text columns, indexed by row number."""
    primary = find_column(table.header, [_GDC_PRIMARY], table.name)
    if primary is not None and "patient" in positions and "slide" not in positions:
        positions = {**positions, _GDC_PRIMARY: primary}
    rows = table.text(positions)
    if _GDC_PRIMARY in rows:
        is_primary = rows.pop(_GDC_PRIMARY).str.lower() == "true"
        rows = rows[is_primary | ~is_primary.groupby(rows["patient"]).transform("any")]
    return tidy_fields(rows, table.name)


def tidy_fields(rows: pd.DataFrame, name: str) -> pd.DataFrame:
    if not len(rows):
        raise SitecalError(f"{name} has a header and no rows. Add the cases.")
    for field in list(rows.columns):
        cells, is_id = rows[field], field in ("patient", "slide")
        if is_id and len(blank := cells.index[cells == ""]):
            numbers = listing(blank).replace("'", "")
            raise SitecalError(
                f"{name} has no {field} in row {numbers}. Fill it in, or remove the row."
            )
        damaged = cells[cells.str.fullmatch(DAMAGED_ID) if is_id else cells.str.startswith(DATE)]
        if len(damaged):
            what = f"{field} id" if is_id else field.removeprefix(GROUP_PREFIX)
            raise SitecalError(
                f"{name}, row {damaged.index[0]}: a spreadsheet has {damage(damaged.iloc[0])} the "
                f"{what} {damaged.iloc[0].removeprefix(DATE)!r}. "
                "Export the table again, with that column as text."
            )
        if field == "split":
            rows[field] = split_names(cells, name)
        elif not is_id and field != "mask":
            rows[field] = respell(cells, tidy if field == "site" else plain)
    return rows


def no_column(tables: Sequence[Table], what: str, cure: str) -> SitecalError:
    return SitecalError(f"Cannot find the {what}. {cure}{_headers(tables)}")


def _headers(tables: Sequence[Table]) -> str:
    return "".join(
        f"\n  {table.name} has {listing((name[:60] for name in table.header if name), 20)}"
        for table in tables
    )
