"""What a study found: the content of results.json, and all that the report is drawn from."""

from collections.abc import Collection
from typing import Literal, Self, get_args

from pydantic import field_validator, model_validator

from sitecal_shared.conformal.guarantee import Guarantee
from sitecal_shared.elimination import EliminationResults
from sitecal_shared.metrics.evaluation import Evaluation, headline_counts
from sitecal_shared.metrics.rates import MIN_PATIENTS, Rate, SizeBand, coarse_rate
from sitecal_shared.metrics.rules import RuleOutcome
from sitecal_shared.metrics.tables import Tables
from sitecal_shared.metrics.together import gives_a_count_away, referrals_may_stand_alone
from sitecal_shared.metrics.verdicts import GroupVerdict
from sitecal_shared.protocol.pinned import PinnedModel
from sitecal_shared.publication.table import Published
from sitecal_shared.record import Record
from sitecal_shared.roles import AdaptationVerdict, Role, Split
from sitecal_shared.storage.documents import Document
from sitecal_shared.study import Study

Figure = Literal["coverage", "referred", "reported_error", "fairness", "drift"]


class PublicFigures(Record):
    """What a site may say under its own name. None where its policy or its size forbids."""

    coverage: Rate | None
    referred: Rate | None
    reported_error: Rate | None

    @field_validator("*")
    @classmethod
    def _is_coarse(cls, rate: Rate | None) -> Rate | None:
        if rate is not None and not rate.is_coarse:
            raise ValueError("a public rate is rounded to 0.05 and has no counts")
        return rate


def public_figures(
    tables: Tables, *, named: Collection[Figure] = get_args(Figure), smallest_cell: int = 0
) -> PublicFigures:
    def shown(name: str, count: int, total: int) -> Rate | None:
        return coarse_rate(count, total) if name in named and total >= smallest_cell else None

    counts = headline_counts(tables)
    figures = {name: shown(name, *counts[name]) for name in counts}
    if any(figures.values()) and gives_a_count_away(counts, shown):
        referred, figures = figures["referred"], dict.fromkeys(figures)
        # Another policy makes other tables look alike, and those have not been searched.
        usual = figures.keys() <= set(named) and smallest_cell <= MIN_PATIENTS
        if usual and referrals_may_stand_alone(referred, counts["referred"][1]):
            figures["referred"] = referred
    return PublicFigures(**figures)


class SiteSummary(Record):
    """All that a coordinator knows of a site."""

    name: str
    role: Role
    size: SizeBand
    adaptation: AdaptationVerdict
    guaranteed: bool
    figures: PublicFigures
    fairness: tuple[GroupVerdict, ...] = ()  # for each of the study's groups, in order
    withheld_by_policy: tuple[Figure, ...] = ()  # any other is missing to protect small counts
    published: Published | None = None  # its part of the study's publication table


class AdaptationOutcome(Record):
    verdict: AdaptationVerdict
    reason: str
    gain: float | None  # the mean fall in Brier loss on the site's tuning patients
    standard_error: float | None
    tuning_patients: int


class SiteResults(Document):
    """A site's exact figures. They stay at the site."""

    name: str
    role: Role
    release: str
    patients: dict[Split, int]
    missing_slides: int
    patients_without_features: int
    has_patient_ids: bool = True  # or else each slide stood for a patient
    temperature: float
    adaptation: AdaptationOutcome
    guarantee: Guarantee
    # Labelled patients who neither trained, tuned nor are marked test. Those who calibrate are
    # measured leave-one-out.
    held_out: Evaluation
    test: Evaluation | None
    rules: tuple[RuleOutcome, ...]
    test_rules: tuple[RuleOutcome, ...]


class RoundLoss(Record):
    round: int
    training: float
    tuning: float | None


class TrainingResults(Record):
    sites: tuple[str, ...]
    rounds: tuple[RoundLoss, ...]
    kept_round: int
    temperature: float
    steps: int
    patients_per_step: int
    learning_rate: float


class Results(Document):
    sitecal: str
    study_id: str | None = None  # in a coordinator's export
    study: Study
    seed: int
    synthetic: bool
    exact: bool
    training: TrainingResults | None  # None where the study trained nothing
    model: PinnedModel | None = None  # an earlier study's, which this one only evaluated
    elimination: EliminationResults | None = None
    summaries: tuple[SiteSummary, ...]
    sites: tuple[SiteResults, ...]  # empty for a real coordinator
    held_out: Evaluation
    test: Evaluation | None

    @model_validator(mode="after")
    def _rounded_results_hold_nothing_exact(self) -> Self:
        if not self.exact and (
            self.sites or self.held_out.exact or (self.test and self.test.exact)
        ):
            raise ValueError("results that are not exact hold no site's own or exact figures")
        return self
