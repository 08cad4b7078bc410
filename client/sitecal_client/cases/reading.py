"""Opening a table of any kind: delimited text, a workbook, Parquet or a DataFrame."""

import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa

from sitecal_client.cases import parquet
from sitecal_client.cases.cells import as_text
from sitecal_client.cases.columns import header_key
from sitecal_client.cases.delimited import delimited_rows
from sitecal_client.cases.rows import Ragged, Rows, require_size, require_small_archive, row_chunks
from sitecal_shared.errors import SitecalError

GivenTable = Path | pd.DataFrame
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET = (".parquet", ".pq")


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str]
    # The chosen columns, some rows at a time, indexed by row number.
    chunks: Callable[[Sequence[int]], Iterator[pd.DataFrame]]
    attrs: dict[object, object] = field(default_factory=dict)

    def text(self, positions: Mapping[str, int]) -> pd.DataFrame:
        """Those columns under those names, without the rows that are empty in all of them."""
        cells = pd.concat(self.chunks(list(positions.values())))
        rows = pd.DataFrame({name: as_text(cells[place]) for place, name in enumerate(positions)})
        return rows[(rows != "").any(axis="columns")]


def open_table(
    source: GivenTable, names: Iterable[str], what: str, *, ragged: Ragged | None = None
) -> Table:
    """`names` are columns that it may have. `what` stands for a DataFrame in messages.

    With `ragged`, rows that do not fit the header go there instead of being refused.
    """
    if isinstance(source, pd.DataFrame):
        require_size(what, rows=len(source), columns=len(source.columns))
        return _frame_table(what, source, source.columns, lambda places: source.iloc[:, places])
    if not source.is_file():
        raise SitecalError(f"{source} is not a file. Give a CSV, TSV, Excel or Parquet table.")
    if source.name.startswith("~$"):
        raise SitecalError(f"{source} is Excel's lock on an open file. Give {source.name[2:]}.")
    if source.suffix.lower() in _PARQUET:
        return _parquet_table(source)
    known = {header_key(name) for name in names}
    rows = _file_rows(source, known)
    _, cells = next(rows, (0, []))
    header = [cell.strip() for cell in cells]
    if not any(header):
        raise SitecalError(f"{source} is empty. Give a table with a header row.")
    unread = [rows]

    def chunks(positions: Sequence[int]) -> Iterator[pd.DataFrame]:
        body = unread.pop() if unread else islice(_file_rows(source, known), 1, None)
        return row_chunks(str(source), cells, body, ragged, positions)

    return Table(str(source), header, chunks)


def _file_rows(path: Path, known: Collection[str]) -> Rows:
    with _reading(path):
        require_small_archive(path)
        if path.suffix.lower() in _WORKBOOKS:
            # A machine that only trains need not have its library.
            from sitecal_client.cases.workbooks import workbook_rows

            yield from workbook_rows(path, known)
        else:
            yield from delimited_rows(path, known)


def _parquet_table(path: Path) -> Table:
    with _reading(path):
        names, index = parquet.column_names(path), parquet.read_columns(path, [])

    def take(places: list[int]) -> pd.DataFrame:
        chosen = [names[place] for place in places]
        with _reading(path):
            return parquet.read_columns(path, list(dict.fromkeys(chosen))).rename(columns=str)[
                chosen
            ]

    return _frame_table(str(path), index, names, take)


def _frame_table(
    name: str,
    indexed: pd.DataFrame,
    columns: Iterable[object],
    take: Callable[[list[int]], pd.DataFrame],
) -> Table:
    """An index that has a name, or holds text, counts as the first columns."""
    index, header = indexed.index, [str(column).strip() for column in columns]
    levels = [at for at, level in enumerate(index.names) if level and level not in header]
    if index.names == [None] and pd.api.types.is_string_dtype(index):
        levels = [0]

    def chunks(positions: Sequence[int]) -> Iterator[pd.DataFrame]:
        places = [place for place, at in enumerate(positions) if at >= len(levels)]
        cells = take([positions[place] - len(levels) for place in places])
        cells = cells.set_axis(places, axis="columns").reset_index(drop=True)
        for place, at in enumerate(positions):
            if at < len(levels):
                cells.insert(place, place, index.get_level_values(levels[at]))
        yield cells.set_axis(pd.RangeIndex(1, len(cells) + 1))

    titles = [str(index.names[at] or "").strip() for at in levels]
    return Table(name, titles + header, chunks, {**indexed.attrs})


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (
        *(OSError, EOFError, KeyError, ValueError, NotImplementedError),
        *(zipfile.BadZipFile, zlib.error, pa.ArrowException),
    ) as error:
        raise SitecalError(
            f"Cannot read {path} ({error}). Check that it is whole and readable."
        ) from error
