"""Rows of cells from a file that people edit: finding the header, and the rows that fit it."""

import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import pandas as pd

from sitecal_client.cases.columns import header_key
from sitecal_shared.errors import SitecalError
from sitecal_shared.limits import MAX_TABLE_COLUMNS, MAX_TABLE_ROWS, MAX_UNPACKED_BYTES

# A row's number, as an editor or a spreadsheet shows it, and its cells.
Rows = Iterator[tuple[int, list[str]]]
# The same, of each row that does not fit the header.
Ragged = list[tuple[int, list[str]]]
HEADER_WITHIN = 30
_CHUNK_CELLS = 500_000
_MOST_RAGGED = 10_000


def likeliest_header(rows: Iterable[list[str]], known: Collection[str]) -> tuple[int, int]:
    """Its position, and how many known names it has. With none, the first row of several cells."""
    scores = []
    for cells in rows:
        # One call for the row, since a table of features has thousands of cells in each.
        keys = header_key("\0".join(cells)).split("\0")
        names, filled = len(set(keys).intersection(known)), len(keys) - keys.count("")
        scores.append((names, filled if names else min(filled, 2)))
    return scores.index(max(scores)), max(scores)[0]


def row_chunks(
    name: str, header: list[str], rows: Rows, ragged: Ragged | None, positions: Sequence[int]
) -> Iterator[pd.DataFrame]:
    width = len(header)
    needed = max(positions) + 1
    named = max(position for position, cell in enumerate(header) if cell.strip()) + 1
    titles = {cell.lower() for cell in header} - {""}
    numbers: list[int] = []
    kept: list[str] = []
    count = 0

    def chunk() -> pd.DataFrame:
        step = len(positions)
        columns = {place: pd.array(kept[place::step], dtype="str") for place in range(step)}
        return pd.DataFrame(columns, index=numbers)

    for number, cells in rows:
        # Empty rows are free only up to a point, or a file of them would never end.
        if number > 3 * MAX_TABLE_ROWS:
            require_size(name, rows=number)
        if not "".join(cells).strip():
            continue
        is_titled = len(cells) >= named and cells[named - 1].lower() in titles
        if is_titled and _is_header(cells, header, f"{name}, row {number}"):
            continue
        if len(cells) != width and (len(cells) < named or "".join(cells[width:]).strip()):
            if ragged is not None and len(ragged) < _MOST_RAGGED:
                ragged.append((number, cells))
                continue
            raise SitecalError(
                f"{name}, row {number} has {len(cells)} cells, and the header has {width}. "
                "Complete or remove the row, and put quotation marks around any value "
                "that contains the separator."
            )
        if len(cells) < needed:
            cells += [""] * (needed - len(cells))
        if (count := count + 1) > MAX_TABLE_ROWS:
            require_size(name, rows=count)
        numbers.append(number)
        kept += [cells[position] for position in positions]
        if len(kept) >= _CHUNK_CELLS:
            yield chunk()
            numbers, kept = [], []
    yield chunk()


def _is_header(cells: list[str], header: list[str], where: str) -> bool:
    """Files that were joined repeat their header, but need not agree on its order."""
    own, first = (header_key("\0".join(row)).rstrip("\0").split("\0") for row in (cells, header))
    if own != first and sorted(own) == sorted(first):
        raise SitecalError(
            f"{where} repeats the header in another order. Give every row the columns of the first."
        )
    return own == first


def require_size(name: object, *, rows: int = 0, columns: int = 0, unpacked: int = 0) -> None:
    for size, limit, what, cure in (
        (rows, MAX_TABLE_ROWS, "rows", "Use fewer"),
        (columns, MAX_TABLE_COLUMNS, "columns", "Keep only those that the study uses"),
        (unpacked, MAX_UNPACKED_BYTES, "bytes once unpacked", "Save it as a plain CSV file"),
    ):
        if size > limit:
            raise SitecalError(f"{name} has more than the limit of {limit:,} {what}. {cure}.")


def require_small_archive(path: Path) -> None:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            require_size(path, unpacked=sum(member.file_size for member in archive.infolist()))
