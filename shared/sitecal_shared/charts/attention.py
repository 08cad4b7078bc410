"""Where on a slide the model looked."""

from collections.abc import Sequence

import numpy as np
from markupsafe import Markup
from matplotlib.collections import PolyCollection
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from sitecal_shared.arrays import Floats
from sitecal_shared.charts.svg import INK, to_svg

# One scale for every slide, so that even attention looks even.
_TICKS = {1 / 8: "⅛ or less", 1 / 2: "½", 1: "1", 2: "2", 8: "8 or more"}
_SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])


def attention_chart(
    corners: Floats, side: float, shares: Floats, *, numbered: Sequence[int], key: str
) -> Markup:
    """The axes are in the corners' unit, with y downwards. `numbered` tiles get 1, 2, 3."""
    low, high = corners.min(axis=0), corners.max(axis=0) + side
    width, height = high - low
    scale = LogNorm(min(_TICKS), max(_TICKS))

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        tiles = PolyCollection(
            list(corners[:, None] + side * _SQUARE),
            array=np.clip(shares * len(shares), min(_TICKS), max(_TICKS)),
            cmap="YlGnBu",  # darker is more, in any colour vision
            norm=scale,
            linewidths=0,
            antialiaseds=False,
            rasterized=True,
        )
        axes.add_collection(tiles)
        tag = {"boxstyle": "circle,pad=0.15", "facecolor": "white", "edgecolor": INK}
        for number, tile in enumerate(numbered, 1):
            x, y = corners[tile] + side / 2
            axes.text(x, y, str(number), ha="center", va="center", bbox=tag)
        axes.set(xlim=(low[0], high[0]), ylim=(high[1], low[1]), xticks=[], yticks=[])
        axes.set(aspect="equal", facecolor="#d9dee4")
        axes.spines[:].set_visible(False)
        bar = figure.colorbar(tiles, location="bottom", shrink=0.7, aspect=35)
        bar.set_ticks(list(_TICKS), labels=list(_TICKS.values()))
        bar.minorticks_off()
        bar.set_label("Attention, as a multiple of an even share")

    description = f"Attention to each of {len(shares):,} tiles. Darker tiles got more."
    inches = (5.6, 0.8 + 5.6 * float(np.clip(height / width, 0.2, 0.9)))
    return to_svg(draw, key=key, description=description, inches=inches)
