"""What every step of a study declares, once, for both sides."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict

from sitecal_shared.protocol.fixed_point import Layout
from sitecal_shared.protocol.membership import Holding
from sitecal_shared.record import Record
from sitecal_shared.study import Study

# A field of this type travels as a tensor, and its shape is checked against `Step.shapes`.
Array = np.ndarray[Any, Any]
Shapes = dict[str, tuple[int, ...]]


class Stage(IntEnum):
    """A site never goes back a stage, so no outcome can shape what it was measured on."""

    CHECK = 0
    STATISTICS = 1
    TRAIN = 2
    TUNE = 3
    ADAPT = 4
    FREEZE = 5
    CALIBRATE = 6
    EVALUATE = 7


@dataclass(frozen=True)
class Dimensions:
    study: Study
    width: int
    weights: int
    latent: int | None = None  # the width of a backbone's vector for a tile

    @property
    def tile_width(self) -> int:
        """Of the vectors that ambiguity is judged on."""
        return self.latent or self.width

    @property
    def classes(self) -> int:
        return len(self.study.classes)


class Step(Record):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    name: ClassVar[str]
    stage: ClassVar[Stage]
    # What the answer holds, in words for the site's ledger.
    discloses: ClassVar[str]
    # NumPy's kind of each array that does not hold floats.
    kinds: ClassVar[dict[str, str]] = {}

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: value for name, value in self if isinstance(value, np.ndarray)}

    def shapes(self, dimensions: Dimensions) -> Shapes:
        return {}

    def is_possible(self, dimensions: Dimensions) -> bool:
        """Whether this study could have led to these values. Shapes have been checked."""
        return True


class SumStep(Step):
    """Sites answer with masked words, and the coordinator learns only their sum."""

    needs: ClassVar[Holding]

    def layout(self, dimensions: Dimensions) -> Layout:
        raise NotImplementedError


S = TypeVar("S", bound=Record)


class TellStep(Step, Generic[S]):
    """Every site answers under its own name, with a record that has no room for free text."""

    status: ClassVar[type[Record]]
