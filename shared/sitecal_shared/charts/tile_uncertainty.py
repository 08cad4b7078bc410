"""Where on a slide the model is unsure."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup
from matplotlib.cm import ScalarMappable
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from sitecal_shared.arrays import Floats
from sitecal_shared.charts.svg import to_png, to_svg
from sitecal_shared.charts.tiles import TileCanvas

_TITLES = {
    "total": "Total uncertainty",
    "aleatoric": "Aleatoric: unclear tissue",
    "epistemic": "Epistemic: the model’s own doubt",
}
_PANEL_INCHES = 3.4


@dataclass(frozen=True)
class UncertaintyChart:
    """A map of the kept tiles for each kind of uncertainty, in nats."""

    canvas: TileCanvas
    by_kind: Mapping[str, Floats]
    classes: int

    def svg(self) -> Markup:
        kinds = ", ".join(self.by_kind)
        description = f"Each tile's uncertainty ({kinds}). Darker tiles are less certain."
        return to_svg(self._draw, key="uncertainty", description=description, inches=self._inches())

    def png(self) -> bytes:
        return to_png(self._draw, inches=self._inches(), dpi=300)

    def _inches(self) -> tuple[float, float]:
        width = max(_PANEL_INCHES * len(self.by_kind), 4.6)
        return width, 1.2 + self.canvas.height(width / len(self.by_kind))

    def _draw(self, figure: Figure) -> None:
        most = math.log(self.classes)
        # One scale for every kind and slide. Its root keeps the small epistemic part visible.
        scale = ScalarMappable(PowerNorm(0.5, 0, most), "YlOrRd")
        (panels,) = figure.subplots(ncols=len(self.by_kind), squeeze=False)
        for axes, (kind, values) in zip(panels, self.by_kind.items(), strict=True):
            self.canvas.draw(axes, np.asarray(scale.to_rgba(values, bytes=True))[:, :3])
            axes.set_title(_TITLES[kind], fontsize="medium")
        self.canvas.add_key(figure)
        shrink, opacity = 0.9 / len(panels) ** 0.7, self.canvas.opacity
        bar = figure.colorbar(
            scale, ax=panels, location="bottom", shrink=shrink, aspect=35, alpha=opacity
        )
        ticks = most * np.linspace(0, 1, 5) ** 2
        bar.set_ticks(list(ticks), labels=[f"{tick:.2f}" for tick in ticks])
        bar.set_label("Entropy in nats, from certain to every label alike")
