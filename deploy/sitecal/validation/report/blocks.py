"""What a section is made of. All text is plain: the page escapes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from matplotlib.figure import Figure

from sitecal_shared.charts.curves import Curves
from sitecal_shared.charts.forest import Forest
from sitecal_shared.report.matrix import Matrix


class Chart(Protocol):
    @property
    def inches(self) -> tuple[float, float]: ...

    def draw(self, figure: Figure) -> None: ...


@dataclass(frozen=True)
class Cell:
    text: str
    interval: str = ""
    note: str = ""
    alarming: bool = False  # stands out; the note must say why


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell | str]]  # each starts with its name
    note: str = ""
    folded: bool = False


@dataclass(frozen=True)
class Counts:
    """For columns that are too many for a table."""

    title: str
    matrix: Matrix
    note: str


@dataclass(frozen=True)
class Plate:
    """A figure: in the page, and as figures/NAME.svg and .pdf."""

    name: str
    subject: str
    chart: Chart

    @property
    def caption(self) -> str:
        """It says what the marks are, as drawn."""
        if isinstance(self.chart, Curves):
            curves = (curve for panel in self.chart.panels for curve in panel.curves.values())
            banded = {mark.low < mark.high for curve in curves for mark in curve.values()}
            gaps = ", and are missing where a figure has none" * (False in banded)
            return self.subject + f" Bands are 95% intervals{gaps}." * (True in banded)
        if not isinstance(self.chart, Forest):
            return self.subject
        series = (marks for panel in self.chart.panels for marks in panel.series.values())
        lined = {mark.low < mark.high for marks in series for mark in marks if mark}
        notes = {
            "Lines are 95% intervals.": True in lined,
            "A point without a line has too few patients of some class for an interval, or did "
            "not vary.": False in lined,
            "n counts different patients.": bool(self.chart.patients),
        }
        return " ".join([self.subject, *(note for note, holds in notes.items() if holds)])


Block = str | Table | Counts | Plate


@dataclass(frozen=True)
class Section:
    name: str  # its anchor
    title: str
    answers: Sequence[str]  # these open it, and the first is in the summaries too
    blocks: Sequence[Block] = ()
