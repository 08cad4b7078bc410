"""The study file's schema. It holds data only: no code, paths or imports."""

from collections import Counter
from itertools import pairwise
from typing import Literal, Self

from pydantic import (
    Field,
    StrictFloat,
    ValidationInfo,
    field_validator,
    model_validator,
)

from sitecal_shared.errors import listing
from sitecal_shared.limits import MAX_CLASSES, MAX_GROUP_LEVELS, MAX_GROUPS
from sitecal_shared.presets.library import with_preset
from sitecal_shared.settings.adaptation import PIXEL_METHODS, AdaptationSettings
from sitecal_shared.settings.base import Name, Settings
from sitecal_shared.settings.calibration import FOR_PATIENTS_ONLY, CalibrationSettings
from sitecal_shared.settings.decoder import refuse_idle_in_segmentation
from sitecal_shared.settings.elimination import EliminationSettings
from sitecal_shared.settings.model import ModelSettings
from sitecal_shared.settings.publication import PublicationSettings
from sitecal_shared.settings.training import TrainingSettings
from sitecal_shared.text import fold

NOT_REPORTED = "Not reported"


class Study(Settings):
    name: Name = "Untitled study"
    classes: tuple[Name, ...] = Field(min_length=2, max_length=MAX_CLASSES)
    out_of_domain: tuple[Name, ...] = Field(default=(), max_length=MAX_CLASSES)
    label_level: Literal["patient", "item"] = "patient"
    # Each group lists its levels, or the edges of its numeric bins.
    groups: dict[Name, tuple[StrictFloat, ...] | tuple[Name, ...]] = Field(
        default_factory=dict, max_length=MAX_GROUPS
    )
    model: ModelSettings = ModelSettings()
    training: TrainingSettings = Field(TrainingSettings(), validate_default=True)
    elimination: EliminationSettings = EliminationSettings()
    calibration: CalibrationSettings = Field(CalibrationSettings(), validate_default=True)
    adaptation: AdaptationSettings = AdaptationSettings()
    publication: PublicationSettings | None = None

    @property
    def of_items(self) -> bool:
        """Whether each slide or patch has a label of its own."""
        return self.label_level == "item"

    @property
    def needs_style(self) -> bool:
        """A backbone meets style in the pixels themselves."""
        return self.adaptation.needs_style and self.model.backbone is None

    @property
    def for_new_patients(self) -> Self:
        """Only a group that thresholds depend on has to be known of a new patient."""
        needed = {name: of for name, of in self.groups.items() if name == self.calibration.group}
        return self.model_copy(update={"groups": needed})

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

    @model_validator(mode="before")
    @classmethod
    def _preset_is_spelt_out(cls, written: object) -> object:
        """Sites see and approve the settings themselves, and never a preset's name."""
        return with_preset(written) if isinstance(written, dict) else written

    @field_validator("classes")
    @classmethod
    def _classes_can_be_joined(cls, classes: tuple[str, ...]) -> tuple[str, ...]:
        if joined := [name for name in classes if "|" in name]:
            raise ValueError(f"'|' separates the labels of a set; rename {listing(joined)}")
        return classes

    @field_validator("training")
    @classmethod
    def _training_suits_the_head(
        cls, training: TrainingSettings, info: ValidationInfo
    ) -> TrainingSettings:
        if "model" not in info.data:
            return training
        if info.data["model"].backbone is None:
            if training.augmentation:
                raise ValueError("augmentation is for a head that reads pixels; remove it")
            return training
        if training.batching == "whole":
            raise ValueError('a head that reads pixels samples tiles; remove batching = "whole"')
        training = training.for_pixels()
        # A site may draw an eighth of them, and normalisation needs two.
        if (
            not info.data["model"].segments
            and (training.patients_per_step or 64) * training.tiles < 16
        ):
            raise ValueError("a step needs 16 tiles or more; raise patients_per_step or tiles")
        return training

    @field_validator("calibration")
    @classmethod
    def _gate_suits_the_labels(
        cls, calibration: CalibrationSettings, info: ValidationInfo
    ) -> CalibrationSettings:
        return calibration.among_strangers() if info.data.get("out_of_domain") else calibration

    @model_validator(mode="after")
    def _publication_is_possible(self) -> Self:
        if self.publication:
            self.publication.require_possible(tuple(self.groups))
        return self

    @model_validator(mode="after")
    def _items_are_possible(self) -> Self:
        by_patient = {
            "[publication]": self.publication,
            'head = "external"': self.model.locked,
            'adaptation.mode = "online"': self.adaptation.mode == "online",
            **{f"calibration.{key}": getattr(self.calibration, key) for key in FOR_PATIENTS_ONLY},
        }
        if self.of_items and (given := [key for key, value in by_patient.items() if value]):
            raise ValueError(f'{given[0]} cannot go with label_level = "item"; remove one of them')
        return self

    @model_validator(mode="after")
    def _pixels_are_possible(self) -> Self:
        if self.model.backbone is None:
            return self
        if self.model.segments:
            refuse_idle_in_segmentation(self.model_dump(exclude_defaults=True))
        if self.elimination.method == "proxy":
            raise ValueError('a tile model has no proxy; set elimination.method = "clusters"')
        if (method := self.adaptation.method) not in PIXEL_METHODS:
            raise ValueError(f'"{method}" is for embeddings; adapt pixels by "causal" or "tent"')
        return self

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

    @model_validator(mode="after")
    def _online_is_possible(self) -> Self:
        if self.adaptation.mode == "frozen":
            return self
        if self.adaptation.method == "none" or self.model.locked or self.model.backbone:
            raise ValueError(
                'adaptation.mode = "online" needs a head on embeddings, and an adaptation.method'
            )
        if self.calibration.ood_score != "mahalanobis":
            raise ValueError(
                'adaptation.mode = "online" needs calibration.ood_score = "mahalanobis": any '
                "other changes with each update, and the drift alarm could not follow it"
            )
        return self

    @model_validator(mode="after")
    def _uncertainty_is_possible(self) -> Self:
        for key, value in (("ood_score", "uncertainty"), ("defer_by", "epistemic")):
            if getattr(self.calibration, key) == value and not self.model.has_epistemic:
                raise ValueError(
                    f'calibration.{key} = "{value}" needs a model that doubts its weights; '
                    "choose another model.output, or set model.members or model.swag_rounds"
                )
        if (self.model.swag_rounds or 0) > self.training.rounds:
            raise ValueError(
                f"model.swag_rounds is {self.model.swag_rounds}; "
                f"it can be at most training.rounds, which is {self.training.rounds}"
            )
        return self


def _refuse_repeats(key: str, names: tuple[str, ...]) -> None:
    counts = Counter(fold(name) for name in names)
    if repeated := [name for name in names if counts[fold(name)] > 1]:
        raise ValueError(f"{key}: {listing(repeated)} name the same thing; keep one")
