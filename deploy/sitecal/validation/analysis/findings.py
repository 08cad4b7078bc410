"""Every figure of a study, each under a key that says what was measured, and on whom."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from statistics import NormalDist
from typing import Any, NamedTuple

import pandas as pd

from sitecal.validation.plan import Arm, Plan
from sitecal.validation.runs import Fitted
from sitecal_shared.metrics.rates import ERROR_LEVEL, Estimate

OWN = "own"  # the rule that a variant's study names, calibrated at each site
TUNING = "tuning"
FEWEST_FOR_VERDICT = 20  # different patients
# The summary answers this many questions with yes or no, so no such answer stands alone.
QUESTIONS = 6


class Scope(StrEnum):
    """Where a key names no hospital."""

    ALL = "all patients"
    MEAN = "mean of hospitals"
    WORST = "worst hospital"


class Key(NamedTuple):
    variant: str
    metric: str = ""
    arm: str = Arm.FEDERATED
    population: str = "held out"  # or TUNING
    hospital: str = ""
    scope: Scope = Scope.ALL
    condition: str = ""  # at a left-out hospital, or among out-of-domain cases
    rule: str = ""  # whose thresholds
    alpha: float | None = None
    calibration_patients: int | None = None
    factor: str = ""  # such as "class", or "group: sex"
    level: str = ""  # of that factor
    minus: str = ""  # for a paired difference: the variant, arm or condition taken away

    def but(self, **changes: Any) -> "Key":
        return self._replace(**changes)


@dataclass(frozen=True, slots=True)
class Finding:
    value: float
    interval: Estimate | None = None  # 95%, over patients
    patients: int | None = None  # different ones, however often each was measured
    repeats: int | None = None
    between_repeats: float | None = None  # a standard deviation
    monte_carlo_error: float | None = None  # a standard error, from drawing only so many splits
    detail: str = ""  # which class or hospital is the worst

    @property
    def is_thin(self) -> bool:
        return (self.patients or 0) < FEWEST_FOR_VERDICT

    def side_of(self, limit: float, among: float) -> int:
        """1 if clearly above, -1 if clearly below, and otherwise 0.

        The interval is first stretched to Bonferroni's level for `among` comparisons.
        """
        if self.interval is None or self.is_thin:
            return 0
        quantile = NormalDist().inv_cdf
        stretch = quantile(ERROR_LEVEL / 2 / max(among, 1)) / quantile(ERROR_LEVEL / 2)
        ends = self.interval.low, self.interval.high
        low, high = (self.value + stretch * (end - self.value) for end in ends)
        return (low > limit) - (high < limit)

    def is_above(self, limit: float, among: float = QUESTIONS) -> bool:
        return self.side_of(limit, among) > 0

    def is_below(self, limit: float, among: float = QUESTIONS) -> bool:
        return self.side_of(limit, among) < 0


@dataclass
class Findings:
    out: Path  # the study's folder, for a section that reads more than the runs
    plan: Plan
    draws: int
    has_test_patients: bool  # supplied as such, and so never divided again
    figures: dict[Key, Finding] = field(default_factory=dict)
    skipped: dict[tuple[str, str, str], str] = field(default_factory=dict)  # variant, arm, site
    # Each site's labelled patients in the first repeat: by class, and then those out of domain.
    census: dict[str, list[int]] = field(default_factory=dict)
    training_sites: set[str] = field(default_factory=set)
    # Each variant's models, from the first of its ways of training.
    fitted: dict[str, list[Fitted]] = field(default_factory=dict)

    @property
    def reference(self) -> Key:
        """The first variant's federated model, on all held-out patients."""
        return Key(self.plan.variants[0].name)

    @property
    def alphas(self) -> tuple[float, ...]:
        """The reference's own first, if the design has it."""
        own = self.plan.variants[0].study.calibration.alpha
        return tuple(sorted(dict.fromkeys(self.plan.design.alphas), key=lambda a: a != own))

    @property
    def is_federation(self) -> bool:
        return len(self.training_sites) > 1

    def get(self, key: Key, **changes: Any) -> Finding | None:
        return self.figures.get(key.but(**changes))

    def table(self) -> pd.DataFrame:
        """One row for each figure."""
        table = pd.DataFrame(list(self.figures), columns=list(Key._fields))
        table["scope"] = table["scope"].where(table["hospital"] == "", "hospital")
        found = list(self.figures.values())
        table["estimate"] = [figure.value for figure in found]
        for limit in ("low", "high"):
            table[limit] = [getattr(figure.interval, limit, None) for figure in found]
        for name in ("patients", "repeats", "between_repeats", "monte_carlo_error", "detail"):
            table[name] = [getattr(figure, name) for figure in found]
        numbers = ["estimate", "low", "high", "between_repeats", "monte_carlo_error"]
        table[numbers] = table[numbers].astype(float).round(6) + 0.0
        return table.astype(dict.fromkeys(("calibration_patients", "patients", "repeats"), "Int64"))
