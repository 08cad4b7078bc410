"""Whether an adapted model may replace its source."""

import math
from typing import Self

import numpy as np
from pydantic import Field
from scipy.special import stdtrit

from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.record import Record
from sitecal_shared.results import AdaptationOutcome
from sitecal_shared.roles import AdaptationVerdict

CONFIDENCE = 0.95
FEWEST_TO_DECIDE_ALONE = 10
LARGEST_CLASS_MIX_SHIFT = 0.2


class Evidence(Record):
    """Sums over tuning patients of the fall in class-weighted Brier loss."""

    patients: int = Field(default=0, ge=0)
    total: float = Field(default=0, allow_inf_nan=False)
    squares: float = Field(default=0, ge=0, allow_inf_nan=False)

    @classmethod
    def of(cls, source: Floats, adapted: Floats, labels: Ints, class_weights: Floats) -> Self:
        truth = np.eye(len(class_weights))[labels]
        fall = ((source - truth) ** 2 - (adapted - truth) ** 2).sum(axis=1) * class_weights[labels]
        return cls(patients=len(labels), total=fall.sum(), squares=(fall**2).sum())

    @property
    def gain(self) -> float | None:
        return self.total / self.patients if self.patients else None

    @property
    def standard_error(self) -> float | None:
        if self.patients < 2:
            return None
        spread = max(self.squares - self.total**2 / self.patients, 0) / (self.patients - 1)
        return math.sqrt(spread / self.patients)

    @property
    def direction(self) -> int:
        """1 for a gain and -1 for harm, each by a one-sided t test; otherwise 0."""
        if self.gain is None or self.standard_error is None:
            return 0
        margin = float(stdtrit(self.patients - 1, CONFIDENCE)) * self.standard_error
        return (self.gain > margin) - (self.gain < -margin)


def judge(own: Evidence, federation: Evidence, *, class_mix_shift: float) -> AdaptationOutcome:
    """`class_mix_shift` is the total variation between the mean predictions before and after."""
    verdict, reason = _verdict(own, federation, class_mix_shift)
    return AdaptationOutcome(
        verdict=verdict,
        reason=reason,
        gain=own.gain,
        standard_error=own.standard_error,
        tuning_patients=own.patients,
    )


def _verdict(own: Evidence, federation: Evidence, shift: float) -> tuple[AdaptationVerdict, str]:
    if own.patients >= FEWEST_TO_DECIDE_ALONE and own.direction > 0:
        return AdaptationVerdict.APPLIED, "It helped this site's tuning patients."
    if own.direction < 0:
        return AdaptationVerdict.ROLLED_BACK, "It harmed this site's tuning patients."
    if federation.direction < 0:
        return AdaptationVerdict.ROLLED_BACK, "It harmed the federation's tuning patients."
    if federation.direction == 0:
        whose = "This site's and the federation's" if own.patients else "The federation's"
        return AdaptationVerdict.SHADOW, f"{whose} tuning patients gave no clear evidence."
    if shift >= LARGEST_CLASS_MIX_SHIFT:
        return AdaptationVerdict.ROLLED_BACK, (
            f"It would move this site's predicted class mix by {shift:.0%}, too far to accept "
            "on other sites' evidence."
        )
    here = "showed no harm here" if own.patients > 1 else "this site has too few to check it"
    return AdaptationVerdict.APPLIED, f"It helped the federation's tuning patients, and {here}."
