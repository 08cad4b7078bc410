"""True class against most probable class."""

from collections.abc import Sequence

from markupsafe import Markup
from matplotlib import colormaps
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from sitecal_shared.charts.labels import short_label
from sitecal_shared.charts.svg import INK, to_svg
from sitecal_shared.metrics.discrimination import ConfusionCell

MOST_CLASSES = 40  # beyond this, the numbers would not fit a page
_CORNERS = ((-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5))


def confusion_chart(classes: Sequence[str], cells: Sequence[ConfusionCell], *, key: str) -> Markup:
    """Each cell gives its patients or, where counts are withheld, its share of the row."""
    position = {name: index for index, name in enumerate(classes)}
    centres = [(position[cell.predicted], position[cell.true]) for cell in cells]
    labels = [short_label(name, 20) for name in classes]
    crowded = len(classes) > 8

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        squares = [[(x + dx, y + dy) for dx, dy in _CORNERS] for x, y in centres]
        shades = [colormaps["Blues"](0.1 + 0.8 * cell.share) for cell in cells]
        axes.add_collection(PolyCollection(squares, facecolors=shades, edgecolors="white"))
        for (x, y), cell in zip(centres, cells, strict=True):
            axes.text(
                x,
                y,
                f"{cell.share:.0%}" if cell.count is None else str(cell.count),
                ha="center",
                va="center",
                color="white" if cell.share > 0.65 else INK,
                fontsize=6.5 if crowded else 10,
                in_layout=False,
            )
        slanted = sum(map(len, labels)) > 36
        axes.set_xticks(
            range(len(classes)),
            labels,
            rotation=45 if slanted else 0,
            ha="right" if slanted else "center",
            rotation_mode="anchor",
        )
        axes.set_yticks(range(len(classes)), labels)
        edge = len(classes) - 0.5
        axes.set(xlabel="Most probable class", ylabel="True class")
        axes.set(xlim=(-0.5, edge), ylim=(edge, -0.5))

    side = 2.2 + 0.27 * len(classes)
    inches = (side, side * 0.9) if crowded else (4.4, 4.2)
    return to_svg(draw, key=key, description="Confusion matrix", inches=inches)
