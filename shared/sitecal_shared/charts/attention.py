"""Where on a slide the model looked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from numpy.typing import NDArray

from sitecal_shared.arrays import Floats
from sitecal_shared.charts.svg import INK, to_png, to_svg

# One scale for every slide, so that even attention looks even.
_TICKS = {1 / 8: "⅛ or less", 1 / 2: "½", 1: "1", 2: "2", 8: "8 or more"}
_SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
_LUMINANCE = np.array([0.299, 0.587, 0.114])


class Backdrop(NamedTuple):
    """A picture of the slide, and the part of it that this shows."""

    pixels: NDArray[np.uint8]
    x: float
    y: float
    width: float
    height: float


def tile_colours(shares: Floats) -> NDArray[np.uint8]:
    """Tiles × RGB."""
    multiples = np.clip(shares * len(shares), min(_TICKS), max(_TICKS))
    return np.asarray(_scale().to_rgba(multiples, bytes=True))[:, :3]


def _scale() -> ScalarMappable:
    # Darker is more, in any colour vision.
    return ScalarMappable(LogNorm(min(_TICKS), max(_TICKS)), "YlGnBu")


@dataclass(frozen=True)
class AttentionChart:
    """The axes are in the corners' unit, with y downwards. `numbered` tiles get 1, 2, 3."""

    corners: Floats
    side: float
    shares: Floats
    numbered: Sequence[int]
    backdrop: Backdrop | None = None

    def svg(self) -> Markup:
        description = f"Attention to each of {len(self.shares):,} tiles. Darker tiles got more."
        return to_svg(self._draw, key="attention", description=description, inches=self._inches())

    def png(self) -> bytes:
        return to_png(self._draw, inches=self._inches(), dpi=300)

    def _limits(self) -> tuple[Floats, Floats]:
        """Bare glass is cropped, but for a margin."""
        low, high = self.corners.min(axis=0), self.corners.max(axis=0) + self.side
        if not (under := self.backdrop):
            return low, high
        margin, start = 0.1 * max(high - low), np.array([under.x, under.y])
        end = np.add(start, (under.width, under.height))
        return np.maximum(low - margin, start), np.minimum(high + margin, end)

    def _inches(self) -> tuple[float, float]:
        low, high = self._limits()
        width, height = high - low
        return 5.6, 0.8 + 5.6 * float(np.clip(height / width, 0.2, 0.9))

    def _draw(self, figure: Figure) -> None:
        axes, (low, high) = figure.subplots(), self._limits()
        if under := self.backdrop:
            # In grey, since pink under the tiles would shift them off the scale's colours.
            extent = under.x, under.x + under.width, under.y + under.height, under.y
            axes.imshow(under.pixels @ _LUMINANCE, cmap="gray", vmin=0, vmax=255, extent=extent)
        tiles = PolyCollection(
            list(self.corners[:, None] + self.side * _SQUARE),
            facecolors=tile_colours(self.shares) / 255,
            alpha=0.6 if under else 1,
            linewidths=0,
            antialiaseds=False,
            rasterized=True,
        )
        axes.add_collection(tiles)
        tag = {"boxstyle": "circle,pad=0.15", "facecolor": "white", "edgecolor": INK}
        for number, tile in enumerate(self.numbered, 1):
            x, y = self.corners[tile] + self.side / 2
            axes.text(x, y, str(number), ha="center", va="center", bbox=tag)
        axes.set(xlim=(low[0], high[0]), ylim=(high[1], low[1]), xticks=[], yticks=[])
        axes.set(aspect="equal", facecolor="#d9dee4")
        axes.spines[:].set_visible(False)
        bar = figure.colorbar(
            _scale(), ax=axes, location="bottom", shrink=0.7, aspect=35, alpha=tiles.get_alpha()
        )
        bar.set_ticks(list(_TICKS), labels=list(_TICKS.values()))
        bar.minorticks_off()
        bar.set_label("Attention, as a multiple of an even share")
