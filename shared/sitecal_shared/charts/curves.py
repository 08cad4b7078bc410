"""Panels of curves, each curve with its interval as a band."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sitecal_shared.charts.forest import Mark
from sitecal_shared.charts.svg import FAINT, INK, LINES, ONE_COLUMN, TWO_COLUMNS
from sitecal_shared.names import short_names

Curve = Mapping[float, Mark]
_POINTS = 7.5
_PERCENTAGES = (-1, 101)  # so that the frame hides no line at 0 or 100
_EVENT_LINES = ("solid", "dotted")


@dataclass(frozen=True)
class CurvePanel:
    label: str
    curves: Mapping[str, Curve]  # up to five
    background: Sequence[Curve] = ()  # faint and unnamed, such as one for each hospital
    reference: float | None = None
    diagonal: bool = False  # for two axes of percentages


@dataclass(frozen=True)
class Curves:
    across: str
    panels: Sequence[CurvePanel]
    doubling: bool = False  # a logarithmic axis, with a tick at each point
    events: Mapping[str, Sequence[float]] = field(default_factory=dict)  # up to two kinds

    @property
    def inches(self) -> tuple[float, float]:
        width = ONE_COLUMN if len(self.panels) == 1 else TWO_COLUMNS
        return width, 2.8 * math.ceil(len(self.panels) / 2)

    def draw(self, figure: Figure) -> None:
        rows, columns = math.ceil(len(self.panels) / 2), min(len(self.panels), 2)
        for number, panel in enumerate(self.panels, 1):
            self._draw_panel(figure.add_subplot(rows, columns, number), panel)
        if any(self.events.values()):
            self._draw_events(figure)

    def _draw_events(self, figure: Figure) -> None:
        keys = {}
        for (name, places), style in zip(self.events.items(), _EVENT_LINES, strict=False):
            for axes, place in product(figure.axes, places):
                keys[name] = axes.axvline(place, color=INK, linewidth=0.7, linestyle=style)
        figure.axes[0].legend(keys.values(), keys, fontsize=_POINTS)

    def _draw_panel(self, axes: Axes, panel: CurvePanel) -> None:
        for curve in panel.background:
            values = [mark.value for mark in curve.values()]
            axes.plot(list(curve), values, color=FAINT, linewidth=0.6, marker=".", markersize=2)
        if panel.reference is not None:
            axes.axhline(panel.reference, color=INK, linewidth=0.7, linestyle="--")
        if panel.diagonal:
            axes.axline((100, 100), slope=1, color=FAINT, linewidth=0.7, linestyle=":")
            axes.set(xlim=_PERCENTAGES, ylim=_PERCENTAGES)
        handles = []
        for curve, line in zip(panel.curves.values(), LINES, strict=False):
            values, lows, highs, _ = np.array(list(curve.values())).reshape(-1, 4).T
            axes.fill_between(list(curve), lows, highs, color=line["color"], alpha=0.13, lw=0)
            marker = "o" if len(curve) <= 10 else ""
            handles += axes.plot(list(curve), values, marker=marker, markersize=3, **line)
        if len(handles) > 1:
            axes.legend(handles, short_names([*panel.curves], 30), fontsize=_POINTS)
        if self.doubling:
            ticks = sorted({x for curve in panel.curves.values() for x in curve})
            axes.set_xscale("log")
            axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
            axes.minorticks_off()
        axes.set_xlabel(self.across, fontsize=_POINTS + 0.5)
        axes.set_ylabel(panel.label, fontsize=_POINTS + 0.5)
        axes.tick_params(labelsize=_POINTS)
