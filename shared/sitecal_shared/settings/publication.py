"""The [publication] section of a study file: what each site will publish under its name."""

from typing import Literal

from pydantic import Field, field_validator

from sitecal_shared.limits import MAX_GROUPS, MAX_TABLE_ROWS
from sitecal_shared.metrics.rates import MIN_PATIENTS
from sitecal_shared.settings.base import Name, Settings

Part = Literal["flow", "classes", "groups", "metrics"]
Metric = Literal[
    "auroc",
    "accuracy",
    "balanced_accuracy",
    "sensitivity",
    "coverage",
    "referred",
    "reported_error",
]
BY_CLASS: tuple[Metric, ...] = ("balanced_accuracy", "sensitivity")


class PublicationSettings(Settings):
    population: Literal["held-out", "test"] = "held-out"
    flow: bool = True
    classes: bool = True
    groups: tuple[Name, ...] = Field(default=(), max_length=MAX_GROUPS)
    metrics: tuple[Metric, ...] = ("auroc", "accuracy", "coverage", "referred", "reported_error")
    smallest_cell: int = Field(default=MIN_PATIENTS, ge=1, le=MAX_TABLE_ROWS)

    @field_validator("groups", "metrics")
    @classmethod
    def _each_once(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(names))

    @property
    def parts(self) -> tuple[Part, ...]:
        wanted: dict[Part, object] = {
            "flow": self.flow,
            "classes": self.classes,
            "groups": self.groups,
            "metrics": self.metrics,
        }
        return tuple(part for part, given in wanted.items() if given)

    def require_possible(self, groups: tuple[str, ...]) -> None:
        """`groups` are the study's."""
        if not self.parts:
            raise ValueError("[publication] names nothing to publish; remove the section")
        if unknown := [group for group in self.groups if group not in groups]:
            raise ValueError(
                f"publication.groups names {unknown[0]!r}; add its levels under [groups]"
            )
        if not self.classes and set(BY_CLASS) & set(self.metrics):
            raise ValueError(
                "sensitivity and balanced accuracy give away each class's size; "
                "set publication.classes = true, or leave them out"
            )
