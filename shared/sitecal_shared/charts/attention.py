"""Where on a slide the model looked."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from numpy.typing import NDArray

from sitecal_shared.arrays import Floats
from sitecal_shared.charts.svg import INK, to_png, to_svg
from sitecal_shared.charts.tiles import TileCanvas

# One scale for every slide, so that even attention looks even.
_TICKS = {1 / 8: "⅛ or less", 1 / 2: "½", 1: "1", 2: "2", 8: "8 or more"}


def tile_colours(shares: Floats) -> NDArray[np.uint8]:
    """Tiles × RGB."""
    multiples = np.clip(shares * len(shares), min(_TICKS), max(_TICKS))
    return np.asarray(_scale().to_rgba(multiples, bytes=True))[:, :3]


def _scale() -> ScalarMappable:
    # Darker is more, in any colour vision.
    return ScalarMappable(LogNorm(min(_TICKS), max(_TICKS)), "YlGnBu")


@dataclass(frozen=True)
class AttentionChart:
    """`shares` are the kept tiles', if the head has any. `numbered` tiles, of all, get 1, 2, 3."""

    canvas: TileCanvas
    shares: Floats | None
    numbered: Sequence[int]

    def svg(self) -> Markup:
        description = "Which tiles were dropped as ambiguous."
        if self.shares is not None:
            description = f"Attention to each of {len(self.shares):,} tiles. Darker tiles got more."
        return to_svg(self._draw, key="attention", description=description, inches=self._inches())

    def png(self) -> bytes:
        return to_png(self._draw, inches=self._inches(), dpi=300)

    def _inches(self) -> tuple[float, float]:
        return 5.6, 0.8 + self.canvas.height(5.6)

    def _draw(self, figure: Figure) -> None:
        axes, canvas = figure.subplots(), self.canvas
        kept = np.count_nonzero(canvas.kept)
        shares = np.full(kept, 1 / kept) if self.shares is None else self.shares
        canvas.draw(axes, tile_colours(shares))
        canvas.add_key(figure)
        if self.shares is None:
            return
        tag = {"boxstyle": "circle,pad=0.15", "facecolor": "white", "edgecolor": INK}
        for number, tile in enumerate(self.numbered, 1):
            x, y = canvas.corners[tile] + canvas.side / 2
            axes.text(x, y, str(number), ha="center", va="center", bbox=tag)
        bar = figure.colorbar(
            _scale(), ax=axes, location="bottom", shrink=0.7, aspect=35, alpha=canvas.opacity
        )
        bar.set_ticks(list(_TICKS), labels=list(_TICKS.values()))
        bar.minorticks_off()
        bar.set_label("Attention, as a multiple of an even share")
