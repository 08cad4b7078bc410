"""Estimates with their intervals, a row for each hospital, class or variant."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from sitecal_shared.charts.svg import INK, LINES, MARKERS, ONE_COLUMN, TWO_COLUMNS
from sitecal_shared.names import short_names

_STRIPE = "#f3f6f9"
_POINTS = 7.5


class Mark(NamedTuple):
    """Limits equal to the value draw no interval."""

    value: float
    low: float
    high: float
    hollow: bool = False


@dataclass(frozen=True)
class Panel:
    label: str
    series: Mapping[str, Sequence[Mark | None]]  # up to five, each with a mark for each row
    reference: float | None = None


@dataclass(frozen=True)
class Forest:
    """Panels side by side. Each has the same series, in the same order."""

    rows: Sequence[str]
    panels: Sequence[Panel]
    patients: Sequence[int] = ()  # for each row

    @property
    def inches(self) -> tuple[float, float]:
        narrow = len(self.panels) == len(self.panels[0].series) == 1
        narrow &= max(map(len, self.rows)) <= 20
        return ONE_COLUMN if narrow else TWO_COLUMNS, 1 + self._row_inches * len(self.rows)

    @property
    def _row_inches(self) -> float:
        """Rows close up as they multiply, so that 46 still fit a journal's page."""
        return float(np.clip(8.4 / len(self.rows), 0.15, 0.11 + 0.075 * len(self.panels[0].series)))

    def draw(self, figure: Figure) -> None:
        panels = figure.subplots(1, len(self.panels), sharey=True, squeeze=False)[0]
        names = list(self.panels[0].series)
        size = 3.6 if len(self.rows) * len(names) <= 90 else 2.6
        for axes, panel in zip(panels, self.panels, strict=True):
            self._draw_panel(axes, panel, size)
            axes.tick_params(labelsize=_POINTS)
            axes.tick_params(axis="y", left=False)
        places = range(len(self.rows))
        labels = short_names(self.rows, 40 if self._row_inches < 0.25 else 62)
        if self._row_inches >= 0.25:
            labels = list(map(_in_two_lines, labels))
        for row, patients in enumerate(self.patients):
            labels[row] += f" (n = {patients:,})"
        panels[0].set_yticks(places, labels)
        panels[0].set_ylim(len(self.rows) - 0.5, -0.5)
        if len(names) > 1:
            handles = [
                Line2D([], [], color=line["color"], marker=marker, markersize=4, linewidth=0.9)
                for _, line, marker in zip(names, LINES, MARKERS, strict=False)
            ]
            columns = len(names) if sum(map(len, names)) < 75 else 2
            figure.legend(
                handles, names, loc="outside upper center", ncols=columns, fontsize=_POINTS
            )

    def _draw_panel(self, axes: Axes, panel: Panel, size: float) -> None:
        for row in range(0, len(self.rows), 2):
            axes.axhspan(row - 0.5, row + 0.5, color=_STRIPE, linewidth=0, zorder=0)
        if panel.reference is not None:
            axes.axvline(panel.reference, color=INK, linewidth=0.7, linestyle="--", zorder=1)
        count = len(panel.series)
        for index, marks in enumerate(panel.series.values()):
            offset, colour = (index - (count - 1) / 2) * 0.8 / count, LINES[index]["color"]
            if shown := [(row + offset, *mark) for row, mark in enumerate(marks) if mark]:
                rows, values, lows, highs, hollow = np.array(shown).T
                axes.hlines(rows, lows, highs, color=colour, linewidth=0.9)
                axes.scatter(
                    values,
                    rows,
                    s=size**2,
                    marker=MARKERS[index],
                    facecolors=["white" if is_hollow else colour for is_hollow in hollow],
                    edgecolors=colour,
                    linewidths=0.7,
                    zorder=3,
                )
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.ticklabel_format(axis="x", useOffset=False)
        axes.set_xlabel(panel.label, fontsize=_POINTS + 0.5)
        axes.spines["left"].set_visible(False)


def _in_two_lines(label: str) -> str:
    if len(label) <= 28:
        return label
    middle = len(label) // 2
    spaces = [at for at, letter in enumerate(label) if letter == " " and abs(at - middle) < 12]
    at = min(spaces, key=lambda at: abs(at - middle), default=middle)
    return f"{label[:at]}\n{label[at:].lstrip()}"
