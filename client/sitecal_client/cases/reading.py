"""Opening a table of any kind: delimited text, a workbook, Parquet or a DataFrame."""

import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from sitecal_client.cases.columns import header_key
from sitecal_client.cases.sheets import Rows, cell_text, delimited_rows, workbook_rows
from sitecal_shared.errors import SitecalError
from sitecal_shared.limits import MAX_TABLE_ROWS

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls")
_CHUNK_CELLS = 500_000
_MOST_RAGGED = 10_000

# The number and cells of each row that does not fit the header.
Ragged = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str]
    # The chosen columns, some rows at a time, indexed by row number. It can be called once.
    chunks: Callable[[Sequence[int]], Iterator[pd.DataFrame]]
    attrs: dict[object, object] = field(default_factory=dict)


def open_table(
    source: Path | pd.DataFrame, names: Iterable[str], what: str, *, ragged: Ragged | None = None
) -> Table:
    """`names` are columns that it may have. `what` stands for a DataFrame in messages.

    With `ragged`, rows that do not fit the header go there instead of being refused.
    """
    if isinstance(source, pd.DataFrame):
        return _frame_table(source, what)
    if not source.is_file():
        raise SitecalError(f"{source} is not a file. Give a CSV, TSV, Excel or Parquet table.")
    if source.suffix.lower() in (".parquet", ".pq"):
        return _frame_table(_read_parquet(source), str(source))
    rows = _file_rows(source, {header_key(name) for name in names})
    _, cells = next(rows, (0, []))
    header = [cell.strip() for cell in cells]
    if not any(header):
        raise SitecalError(f"{source} is empty. Give a table with a header row.")
    return Table(str(source), header, partial(_row_chunks, str(source), cells, rows, ragged))


def as_text(column: pd.Series) -> pd.Series:
    """Trimmed text, empty where there is no value."""
    if not isinstance(column.dtype, pd.StringDtype):
        column = column.astype(object).map(cell_text, na_action="ignore")
    text = column.astype("str").fillna("").str.strip()
    # ="007" is how an export keeps Excel from dropping the zeros.
    if text.str.startswith('="').any():
        text = text.str.replace(r'^="(.*)"$', r"\1", regex=True)
    return text


def _file_rows(path: Path, known: Collection[str]) -> Rows:
    read = workbook_rows if path.suffix.lower() in _WORKBOOKS else delimited_rows
    try:
        yield from read(path, known)
    except (OSError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error) as error:
        raise _unreadable(path, error) from error


def _row_chunks(
    name: str, header: list[str], rows: Rows, ragged: Ragged | None, positions: Sequence[int]
) -> Iterator[pd.DataFrame]:
    width = len(header)
    needed = max(positions) + 1
    named = max(position for position, cell in enumerate(header) if cell.strip()) + 1
    numbers: list[int] = []
    kept: list[str] = []
    count = 0

    def chunk() -> pd.DataFrame:
        step = len(positions)
        columns = {place: pd.array(kept[place::step], dtype="str") for place in range(step)}
        return pd.DataFrame(columns, index=numbers)

    for seen, (number, cells) in enumerate(rows):
        if cells != header and "".join(cells).strip():  # joined files repeat their header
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
            count += 1
            numbers.append(number)
            kept += [cells[position] for position in positions]
            if len(kept) >= _CHUNK_CELLS:
                yield chunk()
                numbers, kept = [], []
        # Empty rows are free only up to a point, or a file of them would never end.
        if count > MAX_TABLE_ROWS or seen > 3 * MAX_TABLE_ROWS:
            raise _too_long(name)
    yield chunk()


def _read_parquet(path: Path) -> pd.DataFrame:
    try:
        if pq.read_metadata(path).num_rows > MAX_TABLE_ROWS:
            raise _too_long(str(path))
        # Without partitioning, a folder called `site=A` cannot add a column.
        return pd.read_parquet(path, partitioning=None)
    except (OSError, ValueError, pa.ArrowException) as error:
        raise _unreadable(path, error) from error


def _frame_table(frame: pd.DataFrame, name: str) -> Table:
    if len(frame) > MAX_TABLE_ROWS:
        raise _too_long(name)
    attrs: dict[object, object] = {**frame.attrs}
    if levels := [level for level in frame.index.names if level and level not in frame.columns]:
        frame = frame.reset_index(levels)
    elif frame.index.names == [None] and pd.api.types.is_string_dtype(frame.index):
        frame = frame.reset_index(names="", allow_duplicates=True)
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))

    def chunks(positions: Sequence[int]) -> Iterator[pd.DataFrame]:
        yield frame.iloc[:, list(positions)].set_axis(range(len(positions)), axis="columns")

    return Table(name, [str(column).strip() for column in frame.columns], chunks, attrs)


def _too_long(name: str) -> SitecalError:
    return SitecalError(f"{name} has more than the limit of {MAX_TABLE_ROWS:,} rows. Use fewer.")


def _unreadable(path: Path, error: Exception) -> SitecalError:
    return SitecalError(f"Cannot read {path} ({error}). Check that it is whole and readable.")
