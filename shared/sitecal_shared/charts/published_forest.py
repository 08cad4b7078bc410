"""A forest plot of the figures that sites published, whose estimates may be ranges."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from string import ascii_lowercase
from typing import Literal, NamedTuple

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

    def inline(self) -> Markup:
        description = "Forest plot of each site's metrics"
        return to_svg(self.draw, key="forest", description=description, inches=self.inches)

    def file(self, kind: Literal["svg", "pdf"]) -> bytes:
        return to_file(self.draw, inches=self.inches, kind=kind)

    @property
    def inches(self) -> tuple[float, float]:
        down, rows = self._shape[0], len(self._rows)
        row_inches = min(max((9 / down - 0.65) / rows, 0.12), 0.22)  # to fit a page, if they can
        return TWO_COLUMNS, down * (0.65 + row_inches * rows) + 0.5

    def draw(self, figure: Figure) -> None:
        grid = figure.subplots(*self._shape, sharey=True, squeeze=False).ravel()
        titles = short_names([*self.panels], 26)
        for axes, name, title, letter in zip(grid, self.panels, titles, ascii_lowercase):  # noqa: B905
            self._panel(axes, name)
            title = f"{letter}  " * (len(self.panels) > 1) + title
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
        for row, entry in enumerate(entries):
            axes.annotate(
                entry.text if entry else "withheld",
                (1.04, row),
                xycoords=("axes fraction", "data"),
                va="center",
                size=_POINTS - 0.5,
            )
            if entry is None:
                continue
            shown = entry.figure
            axes.hlines(row, shown.low, shown.high, color=INK, linewidth=0.9)
            if row == len(sites):
                axes.plot(shown.least, row, "D", color=INK, markersize=5)
            elif shown.most - shown.least > 0.01:
                axes.hlines(row, shown.least, shown.most, color=BLUE, linewidth=6)
            else:
                axes.plot((shown.least + shown.most) / 2, row, "s", color=BLUE, markersize=5.5)
        if name in self.targets:
            axes.axvline(self.targets[name], color=FAINT, linewidth=1, linestyle="--", zorder=0)
        axes.set_yticks(range(len(rows)), rows)
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.locator_params(axis="x", nbins=3, steps=[1, 2, 5, 10])
        axes.tick_params(labelsize=_POINTS)
        axes.tick_params(axis="y", length=0)
