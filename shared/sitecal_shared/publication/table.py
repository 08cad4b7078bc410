"""One site's row of the publication table. It has no room for free text."""

from enum import StrEnum
from typing import Annotated, Self

from pydantic import Field, model_validator

from sitecal_shared.limits import MAX_CLASSES, MAX_GROUP_LEVELS, MAX_GROUPS, MAX_TABLE_ROWS
from sitecal_shared.record import Record
from sitecal_shared.settings.publication import Metric, Part

Count = Annotated[int, Field(ge=0, le=MAX_TABLE_ROWS)]


class Flow(StrEnum):
    """Each listed patient is in exactly one of these, unless set aside to hide an erasure."""

    WITHOUT_FEATURES = "without features"
    UNLABELLED = "unlabelled"
    OUT_OF_DOMAIN = "out of domain, set aside"
    TRAINED = "trained"
    TUNED = "tuned"
    CALIBRATED = "calibrated"  # every held-out patient, even at a site too small for a guarantee
    TESTED = "tested"


class Cell(Record):
    """The patients of one level, or of neighbouring levels together."""

    start: int = Field(ge=0)
    stop: int = Field(le=max(MAX_CLASSES, MAX_GROUP_LEVELS) + 1)
    patients: Count


class Ranged(Record):
    """The estimate lies from `least` to `most`, and its 95% interval within `low` to `high`."""

    low: float
    least: float
    most: float
    high: float

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if not 0 <= self.low <= self.least <= self.most <= self.high <= 1:
            raise ValueError("a figure needs 0 <= low <= least <= most <= high <= 1")
        return self


class Measurement(Record):
    metric: Metric
    of_class: int | None = Field(default=None, ge=0, lt=MAX_CLASSES)
    figure: Ranged
    fewer_classes: bool = False  # an AUROC that leaves out classes under the smallest cell


class Published(Record):
    """Whatever is missing was withheld."""

    smallest_cell: int = Field(ge=1, le=MAX_TABLE_ROWS)
    refused: tuple[Part, ...] = Field(max_length=4)  # by the site's policy
    flow: dict[Flow, Count]
    # In the order of `layout.blocks`.
    characteristics: tuple[tuple[Cell, ...], ...] = Field(max_length=1 + MAX_GROUPS)
    metrics: tuple[Measurement, ...] = Field(max_length=2 * MAX_CLASSES)
