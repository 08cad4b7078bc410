"""Which order statistic of the calibration scores is the threshold."""

import math
from bisect import bisect_left
from fractions import Fraction
from functools import lru_cache

import numpy as np

from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.errors import SitecalError
from sitecal_shared.settings.calibration import CalibrationSettings


def exact(alpha: float) -> Fraction:
    """The decimal that the user wrote. Its nearest float can give a rank that is one too high."""
    if not 0 < alpha < 1:
        raise SitecalError(f"alpha is {alpha}; choose a value between 0 and 1, such as 0.1")
    return Fraction(str(alpha))


def fewest_patients(settings: CalibrationSettings) -> int:
    """The smallest number of patients that gives a finite threshold."""
    return _fewest(settings.alpha, settings.pac_delta)


@lru_cache(maxsize=256)
def _fewest(alpha: float, pac_delta: float | None) -> int:
    if pac_delta is None:
        return math.ceil(1 / exact(alpha)) - 1
    # The largest of n scores covers less than 1 − α with probability (1 − α)ⁿ.
    return math.ceil(Fraction(math.log(pac_delta)) / Fraction(math.log1p(-alpha)))


@lru_cache(maxsize=16_384)
def rank(patients: int, alpha: float, pac_delta: float | None = None) -> int:
    """Counted from 1. A rank above `patients` stands for an infinite threshold."""
    if pac_delta is None:
        return math.ceil((patients + 1) * (1 - exact(alpha)))
    if patients < _fewest(alpha, pac_delta):
        return patients + 1
    from scipy.special import bdtrc  # slow to import, and only PAC needs it

    def is_safe(candidate: int) -> bool:
        return bool(bdtrc(candidate - 1, patients, 1 - alpha) <= pac_delta)

    return 1 + bisect_left(range(1, patients), True, key=is_safe)


def order_statistic(ascending: Floats, position: int) -> float:
    """Counted from 1, and infinite past the end. Never interpolated."""
    return float(ascending[position - 1]) if position <= len(ascending) else math.inf


def ranks_of(patients: Ints, alpha: float, pac_delta: float | None = None) -> Ints:
    """`rank` for an array of any shape."""
    ranks = np.bincount(patients.ravel())
    counts = np.flatnonzero(ranks)
    ranks[counts] = [rank(count, alpha, pac_delta) for count in counts.tolist()]
    return ranks[patients]


def order_statistic_without(ascending: Floats, position: int, left_out: Floats) -> Floats:
    """The order statistic of what remains when each score in turn is taken out."""
    if position >= len(ascending):
        return np.full(len(left_out), math.inf)
    return step_past(left_out, lower=ascending[position - 1], upper=ascending[position])


def step_past(left_out: Floats, *, lower: float, upper: float) -> Floats:
    """Taking out a score at or below an order statistic moves the next one into its place."""
    return np.where(left_out <= lower, upper, lower)


def threshold_without(ascending: Floats, settings: CalibrationSettings, left_out: Floats) -> Floats:
    position = rank(len(ascending) - 1, settings.alpha, settings.pac_delta)
    return order_statistic_without(ascending, position, left_out)
