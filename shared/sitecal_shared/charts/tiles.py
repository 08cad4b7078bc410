"""A slide's tiles in their places, for a map to colour."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from numpy.typing import NDArray

from sitecal_shared.arrays import Flags, Floats

_SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
_LUMINANCE = np.array([0.299, 0.587, 0.114])


class Backdrop(NamedTuple):
    """A picture of the slide, and the part of it that this shows."""

    pixels: NDArray[np.uint8]
    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class TileCanvas:
    """The axes are in the corners' unit, with y downwards."""

    corners: Floats
    side: float
    kept: Flags  # the rest were dropped as ambiguous
    backdrop: Backdrop | None = None

    @property
    def opacity(self) -> float:
        return 0.6 if self.backdrop else 1

    def height(self, width: float) -> float:
        """For a map of this width."""
        low, high = self._limits()
        across, down = high - low
        return width * float(np.clip(down / across, 0.2, 0.9))

    def draw(self, axes: Axes, colours: NDArray[np.uint8]) -> None:
        """`colours` is kept tiles × RGB."""
        low, high = self._limits()
        if under := self.backdrop:
            # In grey, since pink under the tiles would shift them off the scale's colours.
            extent = under.x, under.x + under.width, under.y + under.height, under.y
            axes.imshow(under.pixels @ _LUMINANCE, cmap="gray", vmin=0, vmax=255, extent=extent)
        squares = self.corners[:, None] + self.side * _SQUARE
        if not self.kept.all():
            # As one shape, since a hatch is drawn anew for each.
            dropped = PathPatch(Path.make_compound_path_from_polys(squares[~self.kept]))
            axes.add_artist(self._hatched(dropped)).set(rasterized=True, zorder=0.5)
        tiles = PolyCollection(
            list(squares[self.kept]),
            facecolors=colours / 255,
            alpha=self.opacity,
            linewidths=0,
            antialiaseds=False,
            rasterized=True,
        )
        axes.add_collection(tiles)
        axes.set(xlim=(low[0], high[0]), ylim=(high[1], low[1]), xticks=[], yticks=[])
        axes.set(aspect="equal", facecolor="#d9dee4")
        axes.spines[:].set_visible(False)

    def add_key(self, figure: Figure) -> None:
        if dropped := np.count_nonzero(~self.kept):
            label = f"Dropped as ambiguous: {dropped:,} of {len(self.kept):,} tiles"
            figure.legend([self._hatched(Patch())], [label], loc="outside upper center")

    def _hatched(self, patch: Patch) -> Patch:
        """A pattern, which nobody can take for a colour on the scale."""
        patch.set(facecolor=(1, 1, 1, self.opacity), edgecolor="#6b7683", hatch="////", linewidth=0)
        return patch

    def _limits(self) -> tuple[Floats, Floats]:
        """Bare glass is cropped, but for a margin."""
        low, high = self.corners.min(axis=0), self.corners.max(axis=0) + self.side
        if not (under := self.backdrop):
            return low, high
        margin, start = 0.1 * max(high - low), np.array([under.x, under.y])
        end = np.add(start, (under.width, under.height))
        return np.maximum(low - margin, start), np.minimum(high + margin, end)
