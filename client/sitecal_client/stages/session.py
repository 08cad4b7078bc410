"""What a site remembers between the steps of one study."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from sitecal_client.cases.splits import Assignment
from sitecal_client.folder import Policy, SiteFolder, StudyFolder
from sitecal_client.holdings import held_rows
from sitecal_client.patients import Patients
from sitecal_client.release.pipeline import Pipeline
from sitecal_client.release.release import Release
from sitecal_client.training.task import Standardiser, Task
from sitecal_client.training.trainer import LocalTrainer
from sitecal_shared.arrays import Flags, Floats, Ints, Singles
from sitecal_shared.conformal.calibration import Calibration
from sitecal_shared.conformal.masks import MaskCalibration
from sitecal_shared.conformal.patients import Scores
from sitecal_shared.guard import Evidence
from sitecal_shared.protocol.faults import Fault, Refusal
from sitecal_shared.protocol.fixed_point import Totals
from sitecal_shared.protocol.masking import Masker
from sitecal_shared.protocol.membership import Holding, Member, cohort
from sitecal_shared.protocol.proposal import Proposal
from sitecal_shared.protocol.step import Dimensions, Stage
from sitecal_shared.results import AdaptationOutcome
from sitecal_shared.roles import AdaptationVerdict, Split
from sitecal_shared.seeds import derived_seed
from sitecal_shared.study import Study
from sitecal_shared.style import StyleSpace

T = TypeVar("T")


@dataclass(frozen=True)
class Summands:
    """The patients behind the sums of embeddings."""

    rows: Ints
    weights: Floats
    left_out: tuple[int, ...]  # classes


@dataclass(frozen=True)
class Prepared:
    standardiser: Standardiser
    counts: Ints  # the federation's training patients, by class
    task: Task  # over the tiles that the filter keeps
    tile_filter: dict[str, Singles] = field(default_factory=dict)
    judge: Singles | None = None  # the weights that give a tile model's tiles their vectors

    @property
    def class_weights(self) -> Floats:
        """Classes count equally, and the mean over the federation's patients is 1."""
        present = self.counts > 0
        weights = self.counts.sum() / (present.sum() * np.maximum(self.counts, 1))
        return np.where(present, weights, 0.0)


@dataclass(frozen=True)
class Grid:
    weights: Singles
    posterior: dict[str, Singles]
    losses: Floats  # biases × temperatures, summed over tuning patients
    patients: int


@dataclass(frozen=True)
class Candidate:
    pipeline: Pipeline
    evidence: Evidence
    outcome: AdaptationOutcome | None  # none until the federation's evidence is in


@dataclass(frozen=True)
class Frozen:
    pipeline: Pipeline
    digest: str
    adaptation: AdaptationOutcome
    rows: Ints  # every patient that neither trained nor tuned
    scores: Scores  # of those rows


@dataclass(frozen=True)
class Decided:
    calibration: Calibration | MaskCalibration
    tables: dict[Holding, Totals]  # that sites sum
    measured: dict[str, Any]  # fields of `SiteResults`
    predictions: Callable[[Release], pd.DataFrame]


@dataclass
class Session:
    name: str
    folder: SiteFolder
    proposal: Proposal
    policy: Policy
    job: str
    dimensions: Dimensions
    patients: Patients
    assignment: Assignment
    adapts_on: Ints
    masker: Masker

    counter: int = 0
    stage: Stage = Stage.CHECK
    members: Sequence[Member] = ()
    summands: Summands | None = None
    prepared: Prepared | None = None
    style: StyleSpace | None = None
    trainer: LocalTrainer | None = None
    grid: Grid | None = None
    tuned: Pipeline | None = None
    candidate: Candidate | None = None
    frozen: Frozen | None = None
    tables: dict[Holding, Totals] = field(default_factory=dict)

    @property
    def study(self) -> Study:
        return self.dimensions.study

    @property
    def seed(self) -> int:
        return self.proposal.seed

    @property
    def own_folder(self) -> StudyFolder:
        return self.folder.study(self.proposal.id)

    @property
    def labels(self) -> Ints:
        return self.patients.cohort.labels

    @cached_property
    def held(self) -> dict[Holding, Ints]:
        """The patients behind each kind of sum."""
        key = self.folder.split_key()
        return held_rows(self.patients.cohort, self.assignment, self.adapts_on, key)

    def rows(self, *splits: Split) -> Ints:
        return self.assignment.rows(*splits)

    def labelled_patients(self, *splits: Split) -> int:
        rows = self.rows(*splits)
        return self.patients.cohort.count(rows[self.labels[rows] >= 0])

    def shaping(self, adaptation: AdaptationOutcome) -> Ints:
        """Those who shaped the model, with any unlabelled items of theirs."""
        rows = self.rows(Split.TRAIN, Split.TUNE)
        if adaptation.verdict is AdaptationVerdict.APPLIED:
            rows = np.union1d(rows, self.adapts_on)
        return np.flatnonzero(self.patients.cohort.whole_patients(rows))

    def among_frozen(self, holding: Holding) -> Flags:
        return np.isin(earlier(self.frozen).rows, self.held[holding])

    def cohort(self, holding: Holding) -> tuple[str, ...]:
        return cohort(self.members, holding)

    def own_seed(self, *purpose: str | int) -> int:
        return derived_seed(self.seed, self.name, *purpose)


def earlier(result: T | None) -> T:
    """What an earlier step should have left."""
    if result is None:
        raise Refusal(Fault.ORDER, "The coordinator left out a step that this one needs.")
    return result
