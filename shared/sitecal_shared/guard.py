"""Whether an adapted model may replace its source."""

import math
from typing import Self

import numpy as np
from pydantic import Field

from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.record import Record
from sitecal_shared.results import AdaptationOutcome
from sitecal_shared.roles import AdaptationVerdict

CONFIDENCE = 0.95
FEWEST_TO_DECIDE_ALONE = 10
SUFFICIENT_CHANCE = 0.9


class Evidence(Record):
    """Sums over labelled patients of the fall in Brier loss."""

    patients: int = Field(default=0, ge=0)
    total: float = Field(default=0, allow_inf_nan=False)
    squares: float = Field(default=0, ge=0, allow_inf_nan=False)

    @classmethod
    def of(
        cls,
        source: Floats,
        adapted: Floats,
        labels: Ints,
        class_weights: Floats,
        owners: Ints | None = None,
    ) -> Self:
        """Where rows are items, `owners` numbers their patients."""
        truth = np.eye(len(class_weights))[labels]
        fall = ((source - truth) ** 2 - (adapted - truth) ** 2).sum(axis=1) * class_weights[labels]
        if owners is not None:
            patient = np.unique(owners, return_inverse=True)[1]
            fall = np.bincount(patient, fall) / np.bincount(patient)
        return cls.of_falls(fall)

    @classmethod
    def of_falls(cls, fall: Floats) -> Self:
        """One for each patient."""
        return cls(patients=len(fall), total=fall.sum(), squares=(fall**2).sum())

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: value + getattr(other, name) for name, value in self})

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
        from scipy.special import stdtrit  # slow to import, and every command loads this file

        margin = float(stdtrit(self.patients - 1, CONFIDENCE)) * self.standard_error
        return (self.gain > margin) - (self.gain < -margin)


Ruling = tuple[AdaptationVerdict, str]


def judge_member(own: Evidence, federation: Evidence) -> AdaptationOutcome:
    """The model knows a training site's style already, so only labels can make the case."""
    return _outcome(own, *(_by_own_labels(own) or _by_federation(own, federation)))


def judge_newcomer(own: Evidence, *, chance: float) -> AdaptationOutcome:
    """`chance` is that of a gain, estimated without labels. How adaptation fared at the training
    sites says nothing of a site with a new style."""
    return _outcome(own, *(_by_own_labels(own) or _by_chance(own, chance)))


def judge_new_images(own: Evidence, *, chance: float) -> AdaptationOutcome:
    """`chance` is that the site's images differ from the training sites' in style."""
    return _outcome(own, *(_by_own_labels(own) or _by_style(own, chance)))


def judge_by_labels(own: Evidence) -> AdaptationOutcome:
    """For masks, which adaptation can harm even where a site's stain does differ."""
    reason = "Only labels can show that it improves masks, and they gave no clear evidence."
    return _outcome(own, *(_by_own_labels(own) or _undecided(own, reason)))


def not_adapted(verdict: AdaptationVerdict, reason: str) -> AdaptationOutcome:
    return _outcome(Evidence(), verdict, reason)


def _outcome(own: Evidence, verdict: AdaptationVerdict, reason: str) -> AdaptationOutcome:
    return AdaptationOutcome(
        verdict=verdict,
        reason=reason,
        gain=own.gain,
        standard_error=own.standard_error,
        tuning_patients=own.patients,
    )


def _by_own_labels(own: Evidence) -> Ruling | None:
    if own.patients >= FEWEST_TO_DECIDE_ALONE and own.direction > 0:
        return AdaptationVerdict.APPLIED, "It helped this site's tuning patients."
    if own.direction < 0:
        return AdaptationVerdict.ROLLED_BACK, "It harmed this site's tuning patients."
    return None


def _by_federation(own: Evidence, federation: Evidence) -> Ruling:
    if federation.direction < 0:
        return AdaptationVerdict.ROLLED_BACK, "It harmed the federation's tuning patients."
    if federation.direction == 0:
        whose = "This site's and the federation's" if own.patients else "The federation's"
        return AdaptationVerdict.SHADOW, f"{whose} tuning patients gave no clear evidence."
    here = "showed no harm here" if own.patients > 1 else "this site has too few to check it"
    return AdaptationVerdict.APPLIED, f"It helped the federation's tuning patients, and {here}."


def _by_chance(own: Evidence, chance: float) -> Ruling:
    # An estimate from a model is never certain.
    shown = min(max(chance, 0.01), 0.99)
    odds = f"The estimated chance that it raises this site's overall accuracy is {shown:.0%}"
    if chance >= SUFFICIENT_CHANCE:
        return AdaptationVerdict.APPLIED, f"{odds}, which is no guarantee."
    if chance <= 1 - SUFFICIENT_CHANCE:
        return AdaptationVerdict.ROLLED_BACK, f"{odds}."
    return _undecided(own, f"{odds}, and it needs {SUFFICIENT_CHANCE:.0%}.")


def _by_style(own: Evidence, chance: float) -> Ruling:
    differ = "This site's images differ from the training sites' by"
    if chance >= SUFFICIENT_CHANCE:
        return AdaptationVerdict.APPLIED, f"{differ} more than any class mix could explain."
    return _undecided(own, f"{differ} no more than its class mix might explain.")


def _undecided(own: Evidence, reason: str) -> Ruling:
    advice = f" {FEWEST_TO_DECIDE_ALONE} labelled patients marked 'tune' would help to decide."
    return AdaptationVerdict.SHADOW, reason + advice * (own.patients < FEWEST_TO_DECIDE_ALONE)
