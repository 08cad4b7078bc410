"""Tables of small figures whose rows and columns are both named by users."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sitecal_shared.metrics.discrimination import ConfusionCell
from sitecal_shared.names import FEW, short_names

MOST_CLASSES = 50  # in a confusion matrix that still fits a page
_BAND = 20  # columns that fit a page


class Box(NamedTuple):
    text: str
    kind: str = ""  # a class of the style sheet
    span: int = 1  # the rows that it covers


@dataclass(frozen=True)
class Matrix:
    columns: Sequence[str]
    rows: Sequence[tuple[str, Sequence[Box | None]]]  # None lies under a box that spans it

    @classmethod
    def of_columns(cls, rows: Sequence[str], columns: Mapping[str, Sequence[Box]]) -> "Matrix":
        spread = (
            [part for box in boxes for part in (box, *[None] * (box.span - 1))]
            for boxes in columns.values()
        )
        return cls(list(columns), list(zip(rows, zip(*spread, strict=True), strict=True)))

    def bands(self) -> Iterator["Matrix"]:
        """To stand one below another."""
        count = -(-len(self.columns) // _BAND)
        size = -(-len(self.columns) // count)
        for start in range(0, len(self.columns), size):
            part = slice(start, start + size)
            yield Matrix(self.columns[part], [(name, boxes[part]) for name, boxes in self.rows])


def confusion_matrix(classes: Sequence[str], cells: Sequence[ConfusionCell]) -> Matrix:
    """True classes down. A box gives its patients or, without counts, its share of the row."""
    many = len(classes) > FEW
    boxes = {
        (cell.true, cell.predicted): Box(
            str(cell.count or f"{100 * cell.share:.0f}{'' if many else '%'}"),
            f"shade{min(int(5 * cell.share), 4)}",
        )
        for cell in cells
    }
    names = short_names(classes, 36) if many else classes
    rows = ([boxes.get((true, other), Box("")) for other in classes] for true in classes)
    return Matrix(names, list(zip(names, rows, strict=True)))
