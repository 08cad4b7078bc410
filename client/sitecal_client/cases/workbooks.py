"""Rows from Excel and OpenDocument workbooks, starting at the header."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Collection
from itertools import islice
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from sitecal_client.cases.cells import cell_text
from sitecal_client.cases.columns import USUAL_NAMES, header_key
from sitecal_client.cases.rows import HEADER_WITHIN, Rows, likeliest_header
from sitecal_shared.errors import SitecalError, listing


def workbook_rows(path: Path, known: Collection[str]) -> Rows:
    """From the sheet whose header has the most known names."""
    is_open_document = path.suffix.lower() == ".ods"
    if is_open_document:
        _refuse_merged_rows(path)
    try:
        # By content, since `.XLSX` and an `.xls` that is really an `.xlsx` both occur.
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            if (found := _table_sheet(book, known, path)) is None:
                return
            name, skipped = found
            sheet = book.get_sheet_by_name(name, load_merged_cells=not is_open_document)
    except BaseException as error:
        # A damaged .xls can make the library panic, and that class cannot be imported.
        if not isinstance(error, CalamineError) and type(error).__name__ != "PanicException":
            raise
        raise SitecalError(
            f"Cannot read {path} as a workbook ({error}). Save it again, with no password and "
            "nothing far outside the table."
        ) from error
    # A cell merged over several rows speaks for each of them.
    merges: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for (first, column), (last, _) in () if is_open_document else sheet.merged_cell_ranges:
        if first > skipped and 0 <= (place := column - _left(sheet)) < sheet.width:
            merges[first].append((place, last))
    spans: dict[int, tuple[int, str]] = {}
    for row, values in islice(enumerate(sheet.iter_rows()), skipped, None):
        if not spans and values.count("") == len(values):
            continue
        cells = [cell_text(value) for value in values]
        spans |= {place: (last, cells[place]) for place, last in merges.get(row, ())}
        for place, (_, cell) in spans.items():
            cells[place] = cell
        spans = {place: span for place, span in spans.items() if span[0] > row}
        yield row + 1, cells


def _table_sheet(
    book: CalamineWorkbook, known: Collection[str], path: Path
) -> tuple[str, int] | None:
    """Its name, and how many rows lie above its header."""
    slide_keys = {key for key in map(header_key, USUAL_NAMES["slide"]) if key in known}
    headers, list_slides = {}, []
    for about in book.sheets_metadata:
        if about.visible == SheetVisibleEnum.Visible and (top := _top_rows(book, about.name)):
            at, count = headers[about.name] = likeliest_header(top, known)
            if count > 1 and slide_keys.intersection(map(header_key, top[at])):
                list_slides.append(about.name)
    if not headers:
        return None
    most = max(count for _, count in headers.values())
    best = [name for name, (_, count) in headers.items() if count == most]
    if most and len(rivals := max(best, list_slides, key=len)) > 1:
        raise SitecalError(
            f"{path} has a table on each of the sheets {listing(rivals)}. "
            "Save the rows to use on one sheet, in a file of their own."
        )
    return best[0], headers[best[0]][0]


def _top_rows(book: CalamineWorkbook, name: str) -> list[list[str]]:
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    rows = islice(sheet.iter_rows(), HEADER_WITHIN) if sheet.start else ()
    return [[cell_text(value) for value in values] for values in rows]


def _left(sheet: CalamineSheet) -> int:
    """`iter_rows` starts at the sheet's first row, but at the first column that holds anything."""
    return sheet.start[1] if sheet.start else 0


def _refuse_merged_rows(path: Path) -> None:
    """The library cannot list an OpenDocument's, so the rows below would lose their value."""
    with zipfile.ZipFile(path) as archive:
        content = archive.read("content.xml")
    if re.search(rb'number-rows-spanned="(?!1")', content):
        raise SitecalError(
            f"{path} has a cell merged over several rows. Unmerge it, or save the file as .xlsx."
        )
