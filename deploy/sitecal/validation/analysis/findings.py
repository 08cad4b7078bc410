"""Every figure of a study, each under a key that says what was measured, and on whom."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from sitecal.validation.plan import Arm, Plan
from sitecal_shared.metrics.rates import Estimate

OWN = "own"  # the rule that a variant's study names, calibrated at each site
TUNING = "tuning"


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

    def is_above(self, limit: float) -> bool:
        return self.interval is not None and self.interval.low > limit

    def is_below(self, limit: float) -> bool:
        return self.interval is not None and self.interval.high < limit


@dataclass
class Findings:
    out: Path  # the study's folder, for a section that reads more than the runs
    plan: Plan
    draws: int
    has_test_patients: bool  # supplied as such, and so never divided again
    figures: dict[Key, Finding] = field(default_factory=dict)
    skipped: dict[tuple[str, str, str], str] = field(default_factory=dict)  # variant, arm, site

    @property
    def reference(self) -> Key:
        """The first variant's federated model, on all held-out patients."""
        return Key(self.plan.variants[0].name)

    @property
    def alphas(self) -> tuple[float, ...]:
        """The reference's own first, if the design has it."""
        own = self.plan.variants[0].study.calibration.alpha
        return tuple(sorted(dict.fromkeys(self.plan.design.alphas), key=lambda a: a != own))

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
