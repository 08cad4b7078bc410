"""What a validation study compares, and on which splits."""

import hashlib
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from sitecal_shared.limits import MAX_SITES
from sitecal_shared.record import Record
from sitecal_shared.roles import SHARES
from sitecal_shared.settings.base import Name, Settings, Share
from sitecal_shared.settings.calibration import REPORTED_ALPHAS, Alpha
from sitecal_shared.storage.documents import Document, load_document, save_document
from sitecal_shared.study import Study

PLAN = "plan.json"
MOST_REPEATS = 1000
MOST_VARIANTS = 200


class Arm(StrEnum):
    """A way of training. Within a repeat, all are measured on the same patients."""

    FEDERATED = "federated"
    POOLED = "pooled"
    ALONE = "alone"
    HOSPITAL_ONLY = "hospital-only"  # predicts the class mix of the site's training patients
    LEFT_OUT = "left-out"


class Design(Settings):
    """How patients are divided and measured: the [design] section of a file of variants."""

    repeats: int = Field(default=5, ge=1, le=MOST_REPEATS)
    # The shares that train and tune. The rest are held out.
    train: Share = SHARES[0]
    tune: Share = SHARES[1]
    # Each repeat's held-out patients are divided this often into calibration and test patients.
    splits: int = Field(default=500, ge=1, le=100_000)
    # Deployed, a site calibrates on them all. At a half, small ones would lose their guarantee.
    calibration_share: Share = 0.8
    # In place of that share: so many over all sites, each giving in proportion to its size.
    calibration_patients: int | None = Field(default=None, ge=1)
    alphas: tuple[Alpha, ...] = Field(default=REPORTED_ALPHAS, min_length=1, max_length=20)
    # A left-out hospital is calibrated on each of these numbers of its patients that it can spare.
    left_out_calibration: tuple[Annotated[int, Field(ge=1)], ...] = (10, 20, 40, 80, 160, 320)
    left_out_labelled: int = Field(default=10, ge=1)
    # Sites that train and count in totals, but have no figures of their own and are not left out.
    not_hospitals: tuple[Name, ...] = Field(default=(), max_length=MAX_SITES)
    contamination: Share = 0.2  # the share of cases that an outside cohort is mixed in at
    shuffle_labels: bool = False
    umap: bool = False  # of left-out hospitals. It needs an optional package, which starts slowly.

    @model_validator(mode="after")
    def _some_are_held_out(self) -> Self:
        if self.train + self.tune >= 1:
            raise ValueError("train and tune leave nobody to hold out; keep their sum under 1")
        return self


class Variant(Record):
    name: Name
    changes: dict[str, object]  # to the base study, by dotted keys
    study: Study  # with those changes
    arms: tuple[Arm, ...]
    features: str | None = None  # its own feature folder, by name
    note: str = ""  # such as how it departs from a paper
    inputs_sha256: str  # of the data that it reads, and of what decides their splits

    @field_validator("study", mode="before")
    @classmethod
    def _spelt_out(cls, study: object) -> object:
        return study.model_dump() if isinstance(study, Study) else study

    @property
    def fingerprint(self) -> str:
        """Of the settings as the plan spells them out, so a saved plan always finds its runs."""
        content = self.model_dump_json(include={"study", "inputs_sha256"}, exclude_unset=True)
        return hashlib.sha256(content.encode()).hexdigest()[:12]


class Followed(Record):
    """A preset as it was when the study ran. With no name, the user's own file of variants."""

    preset: str = ""
    variant: str = ""  # if only one follows it
    papers: tuple[str, ...] = ()
    departures: tuple[str, ...] = ()  # from those
    altered: dict[str, object] = Field(default_factory=dict)  # its settings, where others won


class Plan(Document):
    study: Study
    # The first is the reference, with which the others are paired.
    variants: tuple[Variant, ...] = Field(min_length=1, max_length=MOST_VARIANTS)
    design: Design
    seed: int
    sites: tuple[str, ...]
    synthetic: bool = False
    folds: str | None = None  # where the splits come from, if the user supplied them
    outside: bool = False  # runs hold an outside cohort of out-of-domain cases
    has_patient_ids: bool = True  # otherwise each slide stands for a patient
    presets: tuple[Followed, ...] = ()

    @property
    def hospitals(self) -> tuple[str, ...]:
        return tuple(site for site in self.sites if site not in self.design.not_hospitals)

    def repeat_seed(self, repeat: int) -> int:
        """`simulate` gives the same splits and model with this seed."""
        return self.seed * MOST_REPEATS + repeat

    def variant(self, name: str) -> Variant:
        return next(variant for variant in self.variants if variant.name == name)


def save_plan(out: Path, plan: Plan) -> None:
    save_document(out / PLAN, plan)


def load_plan(out: Path) -> Plan:
    return load_document(out / PLAN, Plan)
