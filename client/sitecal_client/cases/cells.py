"""A table's cells as text, as ids and as numbers, whatever a spreadsheet has done to them."""

import datetime
import re

import numpy as np
import pandas as pd

from sitecal_client.cases.export import as_written
from sitecal_shared.arrays import Floats
from sitecal_shared.spreadsheet import NUMBER

# No field is a date, so a spreadsheet has made this one of an id or a grade such as 3-4.
DATE = "#date "
_ERROR = r"#(?:N/[A-Z]|NV|[^\s#]+[!?])"  # #N/A, #REF!, #NAME? and their translations
_ROUNDED = r"\d(?:[.,]\d+)?[Ee]\+\d\d"
DAMAGED_ID = f"{_ROUNDED}|{DATE}.*"


def cell_text(value: object) -> str:
    """Spreadsheets hold every number as a float of 15 digits, so 7.0 is the `7` that was typed."""
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer():
        return str(int(value)) if abs(value) < 1e15 else f"{value:.16E}"
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return f"{DATE}{value}"
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def as_text(column: pd.Series) -> pd.Series:
    """Trimmed text, empty where there is no value or a formula failed."""
    if not isinstance(column.dtype, pd.StringDtype):
        column = column.astype(object).map(cell_text, na_action="ignore")
    text = column.astype("str").fillna("").str.strip()
    if (marked := text.str.startswith(('="', "'", "#")).to_numpy()).any():
        text[marked] = text[marked].map(_unmarked).array
    return text


def _unmarked(cell: str) -> str:
    # ="007" is how an export keeps Excel from dropping the zeros.
    if quoted := re.fullmatch(r'="(.*)"', cell):
        return quoted[1]
    return "" if re.fullmatch(_ERROR, cell) else as_written(cell)


def as_numbers(cells: pd.Series) -> Floats:
    """NaN where a cell holds none. A comma is the decimal sign, unless others have a point."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells.to_numpy(np.float64, na_value=np.nan)
    text = as_text(cells)
    if not text.str.contains(".", regex=False).any():
        text = text.str.replace(",", ".")
    try:
        return _parsed(text)
    except ValueError:
        digits = text.str.replace("\u2212", "-").str.removesuffix("%").str.rstrip()
        numbers = _parsed(digits.where(digits.str.fullmatch(NUMBER)))
        return np.where(text.str.endswith("%"), numbers / 100, numbers)


def _parsed(text: pd.Series) -> Floats:
    # Arrow rounds correctly, so a threshold read back from text equals the score that set it.
    return np.asarray(text.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan))


def damage(cell: str) -> str:
    """What a spreadsheet did to a cell that matches `DAMAGED_ID`."""
    return "made a date of" if cell.startswith(DATE) else "rounded"
