"""Rows from CSV and other delimited text, starting at the header."""

import csv
import io
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from typing import IO

from sitecal_client.cases.rows import HEADER_WITHIN, Rows, likeliest_header, require_size
from sitecal_shared.errors import SitecalError
from sitecal_shared.limits import MAX_LINE_CHARACTERS

_SEPARATORS = ",\t;|"


def delimited_rows(path: Path, known: Collection[str]) -> Rows:
    """`known` holds the keys of column names, which tell a header from a title above it."""
    try:
        with _opened(path) as file, io.TextIOWrapper(file, "utf-8-sig", newline="") as text:
            lines = _lines(text, path)
            top = list(islice(lines, HEADER_WITHIN))
            ways = [(row, separator) for row in range(len(top)) for separator in _SEPARATORS]
            if not ways:
                return
            best, _ = likeliest_header((_split(top[row], way, path) for row, way in ways), known)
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
    while line := text.readline(MAX_LINE_CHARACTERS + 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise SitecalError(
                f"{path} has a line of over the limit of {MAX_LINE_CHARACTERS:,} characters. "
                "Check that it is a table."
            )
        yield line


def _split(line: str, separator: str, path: Path) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # one enormous cell: the wrong separator
        return []
    require_size(path, columns=len(cells))
    return cells
