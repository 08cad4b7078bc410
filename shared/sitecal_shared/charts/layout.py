"""Patients as points, before and after adapting."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from sitecal_shared.arrays import Floats
from sitecal_shared.charts.svg import FAINT, LINES, MARKERS, TWO_COLUMNS
from sitecal_shared.names import short_names

_COLOURS = (*(line["color"] for line in LINES), "#e69f00", "#56b4e9")
_MOST_NAMED = 12
_FEW = 10  # so few points must be larger to be found


@dataclass(frozen=True)
class Layouts:
    places: Mapping[str, Floats]  # a column of panels each: patients × 2
    groupings: Mapping[str, Sequence[str]]  # a row of panels each: every patient's group

    @property
    def inches(self) -> tuple[float, float]:
        return TWO_COLUMNS, 2.8 * len(self.groupings)

    def draw(self, figure: Figure) -> None:
        grid = figure.subplots(len(self.groupings), len(self.places), squeeze=False)
        for row, (grouping, groups) in zip(grid, self.groupings.items(), strict=True):
            names, members, sizes = np.unique(groups, return_inverse=True, return_counts=True)
            named = np.argsort(-sizes, kind="stable")[:_MOST_NAMED]
            for axes, (title, places) in zip(row, self.places.items(), strict=True):
                axes.scatter(*places[~np.isin(members, named)].T, s=4, color=FAINT, linewidths=0)
                handles = [
                    axes.scatter(
                        *places[members == group].T,
                        s=7 if sizes[group] > _FEW else 22,
                        color=_COLOURS[rank % len(_COLOURS)],
                        marker=MARKERS[rank % len(MARKERS)],
                        linewidths=0,
                        alpha=0.8,
                    )
                    for rank, group in enumerate(named)
                ]
                axes.set(xticks=[], yticks=[])
                axes.set_title(title, fontsize=8.5)
            row[-1].legend(
                handles,
                short_names(names[named].tolist(), 28),
                title=grouping,
                alignment="left",
                fontsize=7.5,
                markerscale=1.8,
                handlelength=1,
                loc="center left",
                bbox_to_anchor=(1, 0.5),
            )
