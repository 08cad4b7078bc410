"""CSV that is safe to open in a spreadsheet."""

import re
from pathlib import Path
from typing import BinaryIO

import pandas as pd
import pyarrow as pa

# Excel for East Asian locales also accepts the full-width signs.
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"


def write_inert_csv(frame: pd.DataFrame, to: Path | BinaryIO, encoding: str = "utf-8") -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = frame.rename(columns=inert)
    for position, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            cells = [inert(cell) for cell in frame.iloc[:, position].tolist()]
            safe.isetitem(position, pd.array(cells, dtype=object))
        elif dtype == "float64" and (frame.iloc[:, position] % 1).any():
            # The same digits, several times as fast. Whole numbers would read back as integers.
            digits = pa.array(frame.iloc[:, position]).cast(pa.string())
            safe.isetitem(position, pd.array(digits, dtype="str"))
    # With any other line ending, a carriage return in a cell would go unquoted.
    safe.to_csv(to, index=False, lineterminator="\r\n", encoding=encoding)


def inert(cell: object) -> object:
    if isinstance(cell, str) and _FORMULA.match(cell) and not re.fullmatch(NUMBER, cell):
        return f"'{cell}"
    return cell
