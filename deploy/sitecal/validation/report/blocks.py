"""What a section is made of. All text is plain: the page escapes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from matplotlib.figure import Figure


class Chart(Protocol):
    @property
    def inches(self) -> tuple[float, float]: ...

    def draw(self, figure: Figure) -> None: ...


@dataclass(frozen=True)
class Cell:
    text: str
    interval: str = ""
    note: str = ""
    alarming: bool = False  # stands out; the note must say why


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell | str]]  # each starts with its name
    note: str = ""
    folded: bool = False


@dataclass(frozen=True)
class Plate:
    """A figure: in the page, and as figures/NAME.svg and .pdf."""

    name: str
    caption: str
    chart: Chart


Block = str | Table | Plate


@dataclass(frozen=True)
class Section:
    name: str  # its anchor
    title: str
    answers: Sequence[str]  # these open it, and the first is in the summaries too
    blocks: Sequence[Block] = ()
