"""A table with one vector for each slide, which is a bag of one tile."""

import re
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd

from sitecal_client.bags.bag import Bag
from sitecal_client.bags.names import slide_key
from sitecal_client.bags.source import FeatureSource
from sitecal_client.cases.cells import as_numbers, as_text
from sitecal_client.cases.columns import USUAL_NAMES, find_column
from sitecal_client.cases.fields import no_column
from sitecal_client.cases.reading import GivenTable, Table, open_table
from sitecal_client.cases.words import plain
from sitecal_shared.arrays import Singles
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.limits import MAX_WIDTH
from sitecal_shared.text import fold

_ID_NAMES = (*USUAL_NAMES["slide"], *USUAL_NAMES["patient"], "id")
_LIST_NAMES = ("features", "feats", "embedding", "embeddings", "vector")
_NUMBERED = re.compile(r"(.*?)(\d{1,9})")


class VectorTable(FeatureSource):
    one_vector_each = True

    def __init__(self, source: GivenTable) -> None:
        table = open_table(source, _ID_NAMES, "the feature table")
        self.description = table.name
        self._ids: list[str] = []
        parts = []
        features = _feature_columns(table)
        for chunk in table.chunks([_id_column(table, features), *features]):
            self._ids += as_text(chunk[0]).tolist()
            parts.append(_numbers(chunk.iloc[:, 1:], table.name))
        self._vectors = np.concatenate(parts)
        self._rows: dict[str, list[int]] = defaultdict(list)
        for row, slide in enumerate(self._ids):
            self._rows[slide_key(slide)].append(row)

    def locate(self, slide: str) -> int | None:
        rows = self._rows.get(slide_key(slide))
        if rows is None:
            return None
        if len(rows) > 1 and len({self._vectors[row].tobytes() for row in rows}) > 1:
            raise SitecalError(
                f"Slide {slide!r} has {len(rows)} rows in {self.description}, with different "
                "vectors. Keep one; a slide with many tiles needs a feature file of its own."
            )
        return rows[0]

    def held(self) -> Iterable[str]:
        return self._ids

    def open(self, slide: str) -> Bag:
        vector = self._vector(slide)
        return Bag(1, len(vector), {}, lambda: iter([vector[np.newaxis]]))

    def fingerprint(self, slide: str) -> bytes:
        return self._vector(slide).tobytes()

    def _vector(self, slide: str) -> Singles:
        return np.asarray(self._vectors[self._rows[slide_key(slide)][0]])


def _id_column(table: Table, features: list[int]) -> int:
    position = find_column(table.header, _ID_NAMES, table.name)
    # pandas and R leave their index unnamed. Beside any other column it may be row numbers.
    only_an_index = table.header[0] == "" and len(table.header) == len(features) + 1
    if position is None and not only_an_index:
        raise no_column([table], "slide column of the features", "Call it 'slide'.")
    return position or 0


def _feature_columns(table: Table) -> list[int]:
    """Only a numbered series counts, so that a label or an age never becomes a feature."""
    series: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for position, name in enumerate(table.header):
        if numbered := _NUMBERED.fullmatch(fold(name)):
            series[numbered[1]].append((int(numbered[2]), position))
    long = {prefix: members for prefix, members in series.items() if len(members) > 1}
    if len(long) > 1:
        raise SitecalError(
            f"{table.name} has several series of numbered columns: "
            f"{listing(table.header[members[0][1]] for members in long.values())}. "
            "Keep only the features, numbered in one series."
        )
    if not long:
        if (listed := find_column(table.header, _LIST_NAMES, table.name)) is None:
            raise no_column([table], "feature columns", "Number them: f0, f1, f2 and so on.")
        return [listed]
    (members,) = long.values()
    if len(dict(members)) < len(members):
        raise SitecalError(f"{table.name} has two feature columns with one number. Keep one.")
    _check_width(len(members), table.name)
    return [position for _, position in sorted(members)]


def _numbers(columns: pd.DataFrame, name: str) -> Singles:
    """An empty cell becomes NaN, which matters only if its slide is used."""
    with np.errstate(over="ignore"):
        if columns.shape[1] == 1:
            return _stacked(columns.iloc[:, 0], name)
        if all(map(pd.api.types.is_numeric_dtype, columns.dtypes)):
            return columns.to_numpy(np.float32, na_value=np.nan)
        cells = as_text(pd.concat([cells for _, cells in columns.items()], ignore_index=True))
        numbers = as_numbers(cells)
        odd = cells[np.isnan(numbers)].drop_duplicates()
        for place, cell in zip(odd.index, odd, strict=True):
            if plain(cell):
                raise SitecalError(
                    f"{name}, row {columns.index[place % len(columns)]}: {cell[:40]!r} is "
                    "not a number. Write every feature like -1234.5."
                )
        return numbers.astype(np.float32).reshape(columns.shape[::-1]).T


def _stacked(lists: pd.Series, name: str) -> Singles:
    try:
        vectors = np.stack([np.asarray(vector, np.float32) for vector in lists])
        _, width = vectors.shape
    except (ValueError, TypeError) as error:
        raise SitecalError(
            f"The feature column of {name} must hold a list of numbers of one length in every "
            "row. In a CSV or Excel file, give each number a column: f0, f1, f2 and so on."
        ) from error
    _check_width(width, name)
    return vectors


def _check_width(width: int, name: str) -> None:
    if not 1 <= width <= MAX_WIDTH:
        raise SitecalError(f"{name} has {width:,} features. Give 1 to {MAX_WIDTH:,}, the limit.")
