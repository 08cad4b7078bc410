"""Writing tables that are safe to open in a spreadsheet."""

import re
from pathlib import Path

import pandas as pd

from sitecal_shared.errors import SitecalError
from sitecal_shared.storage.atomic import published

# Excel for East Asian locales also accepts the full-width signs.
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = frame.rename(columns=_inert)
    for position, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            cells = [_inert(cell) for cell in frame.iloc[:, position].tolist()]
            safe.isetitem(position, pd.array(cells, dtype=object))
    try:
        with published(path) as draft:
            # With any other line ending, a carriage return in a cell would go unquoted.
            safe.to_csv(draft, index=False, lineterminator="\r\n")
    except OSError as error:
        raise SitecalError(
            f"Cannot write {path} ({error.strerror}). Choose a file in a writable folder."
        ) from error


def _inert(cell: object) -> object:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def as_written(cell: str) -> str:
    """A text cell of such a file, without the apostrophe that `write_csv` gave it."""
    return cell[1:] if _inert(cell[1:]) == cell else cell
