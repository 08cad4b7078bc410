"""The publication table as a page's grid, as tidy CSV, and as a forest plot."""

import io
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from sitecal_shared.charts.published_forest import SiteForest
from sitecal_shared.publication.forest import site_forest
from sitecal_shared.publication.layout import Layout
from sitecal_shared.publication.rows import DIAGNOSIS, FLOW, TableRow, site_rows
from sitecal_shared.report.matrix import Box, Matrix
from sitecal_shared.report.sites import list_sites
from sitecal_shared.results import Results
from sitecal_shared.settings.publication import Part
from sitecal_shared.spreadsheet import write_inert_csv

TABLE_FILES = ("publication.csv", "forest.svg", "forest.pdf")
_BESIDE = 4  # classes whose sensitivities fit beside the other metrics


@dataclass(frozen=True)
class Grid:
    """Sites down, and levels across."""

    title: str
    columns: tuple[str, ...]
    rows: dict[str, list[TableRow]]
    of_levels: bool = False

    @property
    def turned(self) -> Matrix:
        """Levels down, for where they are too many to go across."""

        def box(cell: TableRow) -> Box:
            text = {"policy": "R", "small cells": "W"}.get(cell.withheld) or f"{cell.patients:,}"
            return Box(text, "merged" * (cell.span > 1), cell.span)

        return Matrix.of_columns(self.columns, {s: [*map(box, c)] for s, c in self.rows.items()})


@dataclass(frozen=True)
class PublicationTable:
    results: Results
    rows: tuple[TableRow, ...]

    @classmethod
    def of(cls, results: Results) -> "PublicationTable | None":
        if results.study.publication is None:
            return None
        sites = (site.summary for site in list_sites(results))
        own = (site_rows(results.study, s.name, s.published) for s in sites if s.published)
        return cls(results, tuple(row for rows in own for row in rows))

    @property
    def smallest_cell(self) -> int:
        return max(s.published.smallest_cell for s in self.results.summaries if s.published)

    @property
    def grids(self) -> list[Grid]:
        layout = Layout.of(self.results.study)
        grids = [self._grid(FLOW, "flow")]
        for block in layout.blocks:
            variable = block.group or DIAGNOSIS
            rows = self._by_site(block.part, variable)
            title = f"Patients by {block.group or 'diagnosis'}"
            grids.append(Grid(title, block.levels, rows, of_levels=True))
        grids.append(self._grid("Metrics", "metrics"))
        return [grid for grid in grids if grid.rows]

    @cached_property
    def sensitivities_apart(self) -> bool:
        """Those of many classes would crowd out the other metrics."""
        return len({row.level for row in self.rows if row.part == "metrics"} - {""}) > _BESIDE

    @property
    def sensitivities(self) -> list[TableRow]:
        """Those that were published, by class."""
        place = {label: number for number, label in enumerate(self.results.study.classes)}
        shown = (row for row in self.rows if row.figure and row.level)
        return sorted(shown, key=lambda row: place[row.level])

    @cached_property
    def forest(self) -> SiteForest | None:
        return site_forest(self.results, self._tabled)

    @cached_property
    def _tabled(self) -> list[TableRow]:
        apart = self.sensitivities_apart
        return [row for row in self.rows if not (apart and row.part == "metrics" and row.level)]

    @property
    def file_names(self) -> tuple[str, ...]:
        return TABLE_FILES if self.forest else TABLE_FILES[:1]

    def file(self, name: str) -> bytes:
        if name.endswith(".csv"):
            return self._csv()
        assert self.forest
        return self.forest.pdf() if name.endswith(".pdf") else self.forest.svg.encode()

    def _csv(self) -> bytes:
        ends = {"estimate_from": "least", "estimate_to": "most", "low": "low", "high": "high"}
        frame = pd.DataFrame(
            {name: getattr(row, name) for name in ("site", "part", "variable", "level", "patients")}
            | {column: row.figure and getattr(row.figure, end) for column, end in ends.items()}
            | {"withheld": row.withheld, "note": "fewer classes" * row.fewer_classes}
            for row in self.rows
        )
        out = io.BytesIO()
        write_inert_csv(frame.astype({"patients": "Int64"}), out)
        return out.getvalue()

    def _grid(self, title: str, part: Part) -> Grid:
        rows = self._by_site(part)
        return Grid(title, tuple(row.heading for row in next(iter(rows.values()), ())), rows)

    def _by_site(self, part: Part, variable: str | None = None) -> dict[str, list[TableRow]]:
        rows: dict[str, list[TableRow]] = {}
        for row in self._tabled:
            if row.part == part and variable in (None, row.variable):
                rows.setdefault(row.site, []).append(row)
        return rows
