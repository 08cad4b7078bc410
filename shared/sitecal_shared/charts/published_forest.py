"""A forest plot of the figures that sites published, whose estimates may be ranges."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sitecal_shared.charts.svg import BLUE, FAINT, INK, TWO_COLUMNS, to_file, to_svg
from sitecal_shared.names import short_names
from sitecal_shared.publication.rows import FEWER_CLASSES
from sitecal_shared.publication.table import Ranged

ACROSS = 2
KEY = "Thick bar or square: where the estimate lies. Thin line: 95% interval. Dashed line: target."
_POINTS = 7.5


class Entry(NamedTuple):
    figure: Ranged
    text: str


@dataclass(frozen=True)
class SiteForest:
    panels: Mapping[str, Mapping[str, Entry | None]]  # by metric, then by site
    patients: Mapping[str, int]  # of the sites that published theirs
    overall: Mapping[str, Entry]  # the federation's, by metric
    targets: Mapping[str, float]
    synthetic: bool

    @cached_property
    def svg(self) -> Markup:
        description = "Forest plot of each site's metrics"
        return to_svg(self.draw, key="forest", description=description, inches=self.inches)

    def pdf(self) -> bytes:
        return to_file(self.draw, inches=self.inches, kind="pdf")

    @property
    def inches(self) -> tuple[float, float]:
        down, rows = self._shape[0], len(self._rows)
        row_inches = min(max((9 / down - 0.65) / rows, 0.12), 0.22)  # to fit a page, if they can
        return TWO_COLUMNS, down * (0.65 + row_inches * rows) + 0.5

    def draw(self, figure: Figure) -> None:
        grid = figure.subplots(*self._shape, squeeze=False).ravel()
        titles = short_names([*self.panels], 26)
        for number, (axes, name) in enumerate(zip(grid, self.panels, strict=False)):
            self._panel(axes, name)
            labels = [] if number % ACROSS else self._rows
            axes.set_yticks(range(len(labels)), labels)
            title = f"{ascii_lowercase[number]}  " * (len(self.panels) > 1) + titles[number]
            axes.set_title(title, loc="left", fontsize=8.5, fontweight="bold")
        for axes in grid[len(self.panels) :]:
            axes.set_visible(False)
        figure.supxlabel(f"{KEY}\n{' '.join(self._notes)}".strip(), fontsize=_POINTS)

    @property
    def _notes(self) -> list[str]:
        entries = [
            e for panel in (*self.panels.values(), self.overall) for e in panel.values() if e
        ]
        notes = {
            "Synthetic data.": self.synthetic,
            "Diamond: from the sites’ sums (~: rounded).": bool(self.overall),
            f"{FEWER_CLASSES} Leaves out small classes.": any(
                FEWER_CLASSES in e.text for e in entries
            ),
        }
        return [note for note, holds in notes.items() if holds]

    @cached_property
    def _rows(self) -> list[str]:
        sizes = {site: f" (n = {patients:,})" for site, patients in self.patients.items()}
        sites = [*next(iter(self.panels.values()))]
        names = zip(sites, short_names(sites, 31), strict=True)
        labels = [name + sizes.get(site, "") for site, name in names]
        return labels + ["Federation"] * bool(self.overall)

    @property
    def _shape(self) -> tuple[int, int]:
        return math.ceil(len(self.panels) / ACROSS), min(len(self.panels), ACROSS)

    def _panel(self, axes: Axes, name: str) -> None:
        sites, rows = list(self.panels[name].values()), self._rows
        entries = [*sites, self.overall[name]] if name in self.overall else sites
        texts = [entry.text if entry else "withheld" for entry in entries]
        widest = texts.index(max(texts, key=len))  # measuring every one is slow
        by_row, size = axes.get_yaxis_transform(), _POINTS - 0.5
        for row, text in enumerate(texts):
            axes.text(
                1.04, row, text, transform=by_row, va="center", size=size, in_layout=row == widest
            )
        shown = [(row, *dict(entry.figure).values()) for row, entry in enumerate(entries) if entry]
        at, low, least, most, high = np.array(shown).T
        summed = at == len(sites)
        bars = ~summed & (most - least > 0.01)
        squares = ~summed & ~bars
        axes.hlines(at, low, high, color=INK, linewidth=0.9)
        axes.hlines(at[bars], least[bars], most[bars], color=BLUE, linewidth=6)
        axes.plot(((least + most) / 2)[squares], at[squares], "s", color=BLUE, markersize=5.5)
        axes.plot(least[summed], at[summed], "D", color=INK, markersize=5)
        if name in self.targets:
            axes.axvline(self.targets[name], color=FAINT, linewidth=1, linestyle="--", zorder=0)
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.locator_params(axis="x", nbins=3, steps=[1, 2, 5, 10])
        axes.tick_params(labelsize=_POINTS)
        axes.tick_params(axis="y", length=0)
