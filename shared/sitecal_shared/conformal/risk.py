"""Conformal risk control: the smallest threshold that keeps a mean loss within a limit."""

import math
from bisect import bisect_left
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from sitecal_shared.arrays import Floats
from sitecal_shared.conformal.ranks import (
    exact,
    order_statistic,
    order_statistic_without,
    rank,
)
from sitecal_shared.errors import SitecalError
from sitecal_shared.study import Study

# Lets a sum such as 0.1 + 0.2 meet a limit of 0.3.
_ROUNDING = 1e-9


def risk_threshold(
    loss: Callable[[float], Floats], candidates: Floats, *, risk: float, bound: float = 1.0
) -> float:
    """The smallest candidate λ with (Σ loss(λ) + bound)/(n + 1) ≤ risk, or infinity: refer all.

    `loss(λ)` gives each of the n calibration patients' loss, from 0 to `bound`, and must not
    rise with λ. The candidates are a fixed grid, or every value at which a loss steps down.
    """
    if not (0 < risk < math.inf and 0 <= bound < math.inf):
        raise SitecalError(f"risk is {risk} and bound is {bound}; give positive, finite numbers")

    def is_within(candidate: float) -> bool:
        losses = loss(candidate)
        if not ((losses >= 0) & (losses <= bound)).all():
            raise SitecalError(f"a loss lies outside 0 to {bound}; rescale it or raise the bound")
        return float(losses.sum()) <= _allowance(len(losses), risk, bound)

    ascending = np.sort(candidates)
    return order_statistic(ascending, 1 + bisect_left(ascending, True, key=is_within))


def risk_thresholds_without(
    loss: Callable[[Floats], Floats],
    ascending: Floats,
    totals: Floats,
    *,
    patients: int,
    risk: float,
) -> Floats:
    """`risk_threshold` of the others, for each patient in turn, with a bound of 1.

    `loss` takes a threshold for each patient. `totals` is everyone's loss at each candidate.
    """
    allowance = _allowance(patients - 1, risk, 1)
    low, high = np.zeros(patients, dtype=np.int64), np.full(patients, len(ascending))
    while (searching := low < high).any():
        middle = np.minimum((low + high) // 2, len(ascending) - 1)
        within = totals[middle] - loss(ascending[middle]) <= allowance
        high = np.where(searching & within, middle, high)
        low = np.where(searching & ~within, middle + 1, low)
    return np.asarray(np.append(ascending, math.inf)[low])


def _allowance(patients: int, risk: float, bound: float) -> float:
    """The most that the calibration patients' losses may add up to."""
    return risk * (patients + 1) * (1 + _ROUNDING) - bound


def fewest_for_risk(risk: float, bound: float) -> int:
    """The fewest patients with whom a loss of zero meets the limit."""
    return max(math.ceil(Fraction(bound) / Fraction(risk * (1 + _ROUNDING))) - 1, 0)


def fewest_for_domain(out_of_domain: int, alpha: float) -> int:
    """The fewest in-domain patients who make up for that many certain misses."""
    return math.ceil((out_of_domain + 1) / exact(alpha)) - 1 - out_of_domain


def domain_threshold_without(
    ascending: Floats, out_of_domain: int, alpha: float, left_out: Floats
) -> Floats:
    position = rank(len(ascending) - 1 + out_of_domain, alpha)
    return order_statistic_without(ascending, position, left_out)


def miss_costs(study: Study) -> Floats:
    """The cost of leaving each class out of its patient's set."""
    return np.array([study.calibration.miss_weights.get(name, 1.0) for name in study.classes])


def miss_threshold(scores: Floats, costs: Floats, *, risk: float, bound: float) -> float:
    """Risk control for the mean cost of misses, given each patient's true score and cost."""
    steps = np.append(scores, -math.inf)
    return risk_threshold(lambda limit: costs * (scores > limit), steps, risk=risk, bound=bound)


def miss_threshold_without(scores: Floats, costs: Floats, *, risk: float, bound: float) -> Floats:
    """`miss_threshold` of the others, for each patient in turn."""
    allowance = _allowance(len(scores) - 1, risk, bound)
    if allowance < 0:
        return np.full(len(scores), math.inf)
    order = np.argsort(-scores)
    falling, spent = np.append(scores[order], -math.inf), costs[order].cumsum()
    # Leaving out a patient who would be missed frees their cost for the others.
    if_missed = falling[np.searchsorted(spent, allowance + costs, side="right")]
    if_covered = falling[np.searchsorted(spent, allowance, side="right")]
    return np.where(scores > if_missed, if_missed, if_covered)
