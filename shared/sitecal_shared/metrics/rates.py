"""Proportions with their intervals: exact, or rounded for showing outside a site."""

import math
from enum import StrEnum
from functools import cache, lru_cache
from typing import Self

from pydantic import model_validator

from sitecal_shared.record import Record

MIN_PATIENTS = 11  # the fewest that a figure shown outside a site may rest on
ERROR_LEVEL = 0.05  # every interval is a 95% interval
COARSE_STEPS = 20
# Among few patients an interval's width gives the count away, so like totals share one interval.
_LIKE_TOTALS = (range(MIN_PATIENTS, 30), range(30, 50), range(50, 60))


class Estimate(Record):
    value: float
    low: float
    high: float


class Rate(Estimate):
    """A proportion and its Clopper-Pearson interval. A rounded one has no counts."""

    count: int | None = None
    total: int | None = None

    @model_validator(mode="after")
    def _is_a_proportion(self) -> Self:
        if not 0 <= self.low <= self.value <= self.high <= 1:
            raise ValueError("a rate needs 0 <= low <= value <= high <= 1")
        return self

    @property
    def is_coarse(self) -> bool:
        return (self.count, self.total) == (None, None) and all(
            nearest(number, COARSE_STEPS) == number for number in (self.value, self.low, self.high)
        )


class SizeBand(StrEnum):
    UNDER_11 = "under 11"
    FROM_11 = "11–49"
    FROM_50 = "50–199"
    FROM_200 = "200+"


def size_band(n: int) -> SizeBand:
    if n < MIN_PATIENTS:
        return SizeBand.UNDER_11
    if n < 50:
        return SizeBand.FROM_11
    return SizeBand.FROM_50 if n < 200 else SizeBand.FROM_200


@lru_cache(maxsize=65_536)
def clopper_pearson(
    count: int, total: int, error_level: float = ERROR_LEVEL
) -> tuple[float, float]:
    from scipy.special import betaincinv  # slow to import, and only evaluation needs it

    rest = total - count
    low = betaincinv(count, rest + 1, error_level / 2) if count else 0
    high = betaincinv(count + 1, rest, 1 - error_level / 2) if rest else 1
    return float(low), float(high)


def exact_rate(count: int, total: int) -> Rate | None:
    """None without patients."""
    count, total = int(count), int(total)
    if not total:
        return None
    low, high = clopper_pearson(count, total)
    return Rate(value=count / total, low=low, high=high, count=count, total=total)


def coarse_rate(count: int, total: int, steps: int = COARSE_STEPS) -> Rate | None:
    """Rounded to 1/steps, with the interval rounded outwards. None under 11 patients."""
    count, total = int(count), int(total)
    if total < MIN_PATIENTS:
        return None
    value = nearest(count / total, steps)
    like = next((totals for totals in _LIKE_TOTALS if total in totals), None)
    low, high = _widest_interval(value, like, steps) if like else clopper_pearson(count, total)
    return Rate(value=value, low=round_down(low, steps), high=round_up(high, steps))


@cache
def _widest_interval(value: float, totals: range, steps: int) -> tuple[float, float]:
    lows, highs = zip(
        *(
            clopper_pearson(count, total)
            for total in totals
            for count in range(total + 1)
            if nearest(count / total, steps) == value
        ),
        strict=True,
    )
    return min(lows), max(highs)


def nearest(number: float, steps: int) -> float:
    return round(number * steps) / steps


def round_down(number: float, steps: int) -> float:
    return math.floor(number * steps) / steps


def round_up(number: float, steps: int) -> float:
    return math.ceil(number * steps) / steps
