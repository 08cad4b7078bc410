"""A forest plot of the figures that sites published, whose estimates may be ranges."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sitecal_shared.charts.labels import short_label
from sitecal_shared.charts.svg import BLUE, FAINT, INK, to_file, to_svg
from sitecal_shared.publication.table import Ranged

ACROSS, MOST_PANELS = 3, 12
KEY = "Thick bar or square: where the estimate lies. Thin line: 95% interval. Dashed line: target."


@dataclass(frozen=True)
class SiteForest:
    panels: Mapping[str, Mapping[str, Ranged | None]]  # by metric, then by site
    targets: Mapping[str, float]
    synthetic: bool

    def inline(self) -> Markup:
        description = "Forest plot of each site's metrics"
        return to_svg(self.draw, key="forest", description=description, inches=self.inches)

    def file(self, kind: Literal["svg", "pdf"]) -> bytes:
        return to_file(self.draw, inches=self.inches, kind=kind)

    @property
    def inches(self) -> tuple[float, float]:
        down, across = self._shape
        return max(1.6 + 2.1 * across, 6.4), down * (0.75 + 0.24 * len(self._sites)) + 0.35

    def draw(self, figure: Figure) -> None:
        grid = figure.subplots(*self._shape, sharey=True, squeeze=False).ravel()
        for axes, (name, figures) in zip(grid, self.panels.items(), strict=False):
            self._panel(axes, name, figures)
        for axes in grid[len(self.panels) :]:
            axes.set_visible(False)
        rest = len(self.panels) - MOST_PANELS
        notes = [KEY, *[f"{rest} more in the table."] * (rest > 0)]
        figure.supxlabel(" ".join(["Synthetic data."] * self.synthetic + notes), fontsize=7.5)

    @property
    def _sites(self) -> list[str]:
        return list(next(iter(self.panels.values())))

    @property
    def _shape(self) -> tuple[int, int]:
        panels = min(len(self.panels), MOST_PANELS)
        down = math.ceil(panels / ACROSS)
        return down, math.ceil(panels / down)

    def _panel(self, axes: Axes, name: str, figures: Mapping[str, Ranged | None]) -> None:
        for row, shown in enumerate(figures.values()):
            if shown is None:
                place = axes.get_yaxis_transform()
                axes.text(0.5, row, "withheld", transform=place, ha="center", va="center", size=8)
                continue
            axes.hlines(row, shown.low, shown.high, color=INK, linewidth=0.9)
            if shown.most - shown.least > 0.01:
                axes.hlines(row, shown.least, shown.most, color=BLUE, linewidth=6)
            else:
                axes.plot((shown.least + shown.most) / 2, row, "s", color=BLUE, markersize=5.5)
        if name in self.targets:
            axes.axvline(self.targets[name], color=FAINT, linewidth=1, linestyle="--", zorder=0)
        sites = self._sites
        axes.set_yticks(range(len(sites)), [short_label(site, 24) for site in sites])
        axes.set_ylim(len(sites) - 0.5, -0.5)
        axes.locator_params(axis="x", nbins=4, steps=[1, 2, 5, 10])
        axes.tick_params(axis="y", length=0)
        axes.set_title(short_label(name, 30), fontsize=9)
