"""The study file's schema. It holds data only: no code, paths or imports."""

import re
from collections import Counter
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    StrictFloat,
    StringConstraints,
    field_validator,
    model_validator,
)

from sitecal_shared.errors import listing
from sitecal_shared.limits import MAX_CLASSES, MAX_GROUP_LEVELS, MAX_GROUPS
from sitecal_shared.record import Record
from sitecal_shared.text import fold

NOT_REPORTED = "Not reported"
REPORTED_ALPHAS = (0.1, 0.05, 0.01)


def _printable(name: str) -> str:
    """A name is shown in other people's terminals, where it must not move or hide other text."""
    if re.search(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", name):
        raise ValueError(f"{name!r} holds a line break or a control character; remove it")
    return name


Name = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=200),
    AfterValidator(_printable),
]
Share = Annotated[float, Field(gt=0, lt=1)]
DropoutRate = Annotated[float, Field(ge=0, le=0.9)]


class Settings(Record):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)


class ModelSettings(Settings):
    head: Literal["abmil", "mean"] = "abmil"
    output: Literal["softmax"] = "softmax"
    # None: chosen from the embedding's width.
    hidden: int | None = Field(default=None, ge=8, le=2048)
    attention: int | None = Field(default=None, ge=8, le=2048)
    input_dropout: DropoutRate = 0.1
    dropout: DropoutRate = 0.25
    local_bias: bool = True


class TrainingSettings(Settings):
    method: Literal["scaffold", "fedavg"] = "scaffold"
    rounds: int = Field(default=30, ge=1, le=1000)
    batching: Literal["sampled", "whole"] = "sampled"
    tiles: int = Field(default=512, ge=1, le=65_536)
    # None: chosen from the batching, the embedding's width and the federation's size.
    patients_per_step: int | None = Field(default=None, ge=1, le=1024)
    steps: int | None = Field(default=None, ge=1, le=100_000)
    learning_rate: float | None = Field(default=None, gt=0, le=1)
    weight_decay: float = Field(default=0.01, ge=0, le=10)
    precision: Literal["auto", "float32"] = "auto"


class CalibrationSettings(Settings):
    alpha: Share = 0.1
    guarantee: Literal["auto", "overall", "class", "group"] = "auto"
    group: Name | None = None
    score: Literal["lac", "aps"] = "lac"
    pac_delta: Share | None = None
    gate: bool = True
    # The cost, from 0 to 1, of missing each class (1 if not named), and the mean cost allowed.
    miss_weights: dict[Name, Annotated[float, Field(ge=0, le=1)]] = Field(default_factory=dict)
    miss_risk: Share | None = None

    @property
    def alphas(self) -> tuple[float, ...]:
        """The study's own α first, then the others that reports show."""
        return tuple(dict.fromkeys((self.alpha, *REPORTED_ALPHAS)))

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if (self.guarantee == "group") != (self.group is not None):
            raise ValueError('guarantee = "group" and group = "NAME" go together; set both')
        if bool(self.miss_weights) != (self.miss_risk is not None):
            raise ValueError("miss_weights and miss_risk go together; set both")
        return self


class AdaptationSettings(Settings):
    method: Literal["causal", "none"] = "causal"
    steps: int = Field(default=50, ge=1, le=10_000)
    learning_rate: float = Field(default=0.02, gt=0, le=1)
    causal_weight: float = Field(default=1.0, ge=0, le=1000)
    anchor_weight: float = Field(default=0.1, ge=0, le=1000)


class Study(Settings):
    name: Name = "Untitled study"
    classes: tuple[Name, ...] = Field(min_length=2, max_length=MAX_CLASSES)
    out_of_domain: tuple[Name, ...] = Field(default=(), max_length=MAX_CLASSES)
    label_level: Literal["patient"] = "patient"
    # Each group lists its levels, or the edges of its numeric bins.
    groups: dict[Name, tuple[StrictFloat, ...] | tuple[Name, ...]] = Field(
        default_factory=dict, max_length=MAX_GROUPS
    )
    model: ModelSettings = ModelSettings()
    training: TrainingSettings = TrainingSettings()
    calibration: CalibrationSettings = CalibrationSettings()
    adaptation: AdaptationSettings = AdaptationSettings()

    def bin_edges(self, group: str) -> tuple[float, ...]:
        """Empty for a group of named levels. A value on an edge belongs to the bin above."""
        return tuple(edge for edge in self.groups[group] if isinstance(edge, float))

    def levels(self, group: str) -> tuple[str, ...]:
        """A group's levels in table order, "Not reported" last."""
        if edges := self.bin_edges(group):
            between = [f"{low:g} to under {high:g}" for low, high in pairwise(edges)]
            return (f"under {edges[0]:g}", *between, f"{edges[-1]:g} and over", NOT_REPORTED)
        named = (str(level) for level in self.groups[group])
        return (*(level for level in named if fold(level) != fold(NOT_REPORTED)), NOT_REPORTED)

    @field_validator("classes")
    @classmethod
    def _classes_can_be_joined(cls, classes: tuple[str, ...]) -> tuple[str, ...]:
        if joined := [name for name in classes if "|" in name]:
            raise ValueError(f"'|' separates the labels of a set; rename {listing(joined)}")
        return classes

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        _refuse_repeats("classes and out_of_domain", (*self.classes, *self.out_of_domain))
        _refuse_repeats("groups", tuple(self.groups))
        for group, levels in self.groups.items():
            if not 1 <= len(levels) <= MAX_GROUP_LEVELS:
                raise ValueError(f"groups.{group} must list 1 to {MAX_GROUP_LEVELS} levels")
            if any(low >= high for low, high in pairwise(self.bin_edges(group))):
                raise ValueError(f"groups.{group}: list the bin edges in rising order")
            _refuse_repeats(f"groups.{group}", self.levels(group))
        chosen = self.calibration.group
        if chosen is not None and chosen not in self.groups:
            raise ValueError(f"calibration.group is {chosen!r}; add its levels under [groups]")
        if unknown := [name for name in self.calibration.miss_weights if name not in self.classes]:
            raise ValueError(
                f"calibration.miss_weights names {listing(unknown)}; "
                f"the classes are {listing(self.classes)}"
            )
        return self


def _refuse_repeats(key: str, names: tuple[str, ...]) -> None:
    counts = Counter(fold(name) for name in names)
    if repeated := [name for name in names if counts[fold(name)] > 1]:
        raise ValueError(f"{key}: {listing(repeated)} name the same thing; keep one")
