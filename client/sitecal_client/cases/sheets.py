"""Rows of cells from delimited text and workbooks, starting at the header."""

import csv
import io
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from typing import IO, Any

from sitecal_client.cases.columns import USUAL_NAMES, header_key
from sitecal_shared.errors import SitecalError, listing

# A row's number, as an editor or a spreadsheet shows it, and its cells.
Rows = Iterator[tuple[int, list[str]]]
_SEPARATORS = ",\t;|"
_HEADER_WITHIN = 30
_LONGEST_LINE = 4_000_000


def cell_text(value: object) -> str:
    """Spreadsheets hold every number as a float, so 7.0 is the `7` that was typed."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def delimited_rows(path: Path, known: Collection[str]) -> Rows:
    """`known` holds the keys of column names, which tell a header from a title above it."""
    try:
        with _opened(path) as file, io.TextIOWrapper(file, "utf-8-sig", newline="") as text:
            lines = _lines(text, path)
            top = list(islice(lines, _HEADER_WITHIN))
            ways = [(row, separator) for row in range(len(top)) for separator in _SEPARATORS]
            if not ways:
                return
            best, _ = _likeliest_header([_split(top[row], way) for row, way in ways], known)
            skipped, separator = ways[best]
            reader = csv.reader(
                chain(top[skipped:], lines), delimiter=separator, skipinitialspace=True, strict=True
            )
            number = skipped + 1
            try:
                for cells in reader:
                    yield number, cells
                    number = skipped + reader.line_num + 1
            except csv.Error as error:
                raise SitecalError(
                    f"{path}, row {number}: {error}. Check the quotation marks in that row."
                ) from error
    except UnicodeError as error:
        raise SitecalError(
            f"{path} is not UTF-8 text. Save it as 'CSV UTF-8', or as an Excel workbook."
        ) from error


def workbook_rows(path: Path, known: Collection[str]) -> Rows:
    """From the sheet whose header has the most known names."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    slide_keys = {key for key in map(header_key, USUAL_NAMES["slide"]) if key in known}
    headers, list_slides = {}, []
    try:
        with CalamineWorkbook.from_path(path) as book:
            for about in book.sheets_metadata:
                if about.visible != SheetVisibleEnum.Visible:
                    continue
                sheet = book.get_sheet_by_name(about.name, load_merged_cells=False)
                if top := sheet.to_python(skip_empty_area=False, nrows=_HEADER_WITHIN):
                    at, count = headers[about.name] = _likeliest_header(map(_texts, top), known)
                    if count > 1 and slide_keys.intersection(map(header_key, _texts(top[at]))):
                        list_slides.append(about.name)
            if not headers:
                return
            most = max(count for _, count in headers.values())
            best = [name for name, (_, count) in headers.items() if count == most]
            rivals = max(best, list_slides, key=len)
            if most and len(rivals) > 1:
                raise SitecalError(
                    f"{path} has a table on each of the sheets {listing(rivals)}. "
                    "Save the rows to use on one sheet, in a file of their own."
                )
            sheet = book.get_sheet_by_name(best[0], load_merged_cells=True)
    except CalamineError as error:
        raise SitecalError(
            f"Cannot read {path} as a workbook ({error}). Save it again, with no password."
        ) from error
    grid: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    skipped = headers[best[0]][0]
    # A cell merged over several rows speaks for each of them.
    for (first, column), (last, _) in sheet.merged_cell_ranges:
        if skipped < first < len(grid) and column < len(grid[first]):
            for row in grid[first + 1 : last + 1]:
                row[column] = grid[first][column]
    yield from enumerate(map(_texts, grid[skipped:]), skipped + 1)


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    if path.suffix.lower() != ".zip":
        with path.open("rb") as file:
            yield file
        return
    with zipfile.ZipFile(path) as archive:
        members = [
            member
            for member in archive.infolist()
            if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")
        ]
        if len(members) != 1 or members[0].flag_bits & 1:
            raise SitecalError(f"{path} must hold one table, with no password. Unzip it first.")
        with archive.open(members[0]) as file:
            yield file


def _lines(text: IO[str], path: Path) -> Iterator[str]:
    while line := text.readline(_LONGEST_LINE):
        if "\0" in line:
            raise UnicodeError  # UTF-16, or not text at all
        if len(line) == _LONGEST_LINE:
            raise SitecalError(
                f"{path} has a line of over {_LONGEST_LINE:,} characters. Give a table."
            )
        yield line


def _texts(cells: Sequence[object]) -> list[str]:
    return [cell_text(cell) for cell in cells]


def _split(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # one enormous cell: the wrong separator
        return []


def _likeliest_header(rows: Iterable[list[str]], known: Collection[str]) -> tuple[int, int]:
    """Its position, and how many known names it has. With none, the first row of several cells."""
    scores = []
    for cells in rows:
        names = len({key for key in map(header_key, cells) if key in known})
        filled = sum(1 for cell in cells if cell.strip())
        scores.append((names, filled if names else min(filled, 2)))
    return scores.index(max(scores)), max(scores)[0]
