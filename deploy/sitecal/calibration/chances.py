"""What so many calibration patients are likely to give, worked out exactly."""

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.special import betainc, betaincinv, gammaln

from sitecal_shared.arrays import Floats
from sitecal_shared.conformal.gate import passing, small_site_gate
from sitecal_shared.conformal.ranks import rank
from sitecal_shared.settings.calibration import CalibrationSettings

MOST_PATIENTS = 100_000
# A Poisson count is this many standard deviations from its mean with negligible probability.
_SPREAD = 12


def chance_of_enough(patients: int, shares: Floats, fewest: int) -> float:
    """That each class with one of these shares has `fewest` among so many random patients.

    Multinomial counts are independent Poisson counts, given their sum. So convolve the Poisson
    laws cut below `fewest`, on a circle wide enough that nothing wraps onto the total.
    """
    if patients < fewest * len(shares):
        return 0.0
    circle = 2 * math.ceil(_SPREAD * (math.sqrt(patients) + 2))
    product = np.ones(circle // 2 + 1, dtype=np.complex128)
    parts = [(share, fewest) for share in shares]
    if (rest := 1 - shares.sum()) > 1e-12:
        parts.append((rest, 0))
    for share, least in parts:
        mean = patients * share
        reach = _SPREAD * (math.sqrt(mean) + 2)
        counts = np.arange(max(least, math.floor(mean - reach)), math.ceil(mean + reach))
        product *= np.fft.rfft(np.bincount(counts % circle, _poisson(counts, mean), circle))
    joint = np.fft.irfft(product, circle)[patients % circle]
    return float(np.clip(joint / _poisson(np.array(patients), patients), 0, 1))


def _poisson(counts: np.ndarray, mean: float) -> Floats:
    return np.asarray(np.exp(counts * math.log(mean) - mean - gammaln(counts + 1)))


@lru_cache(maxsize=4096)
def passing_patients(patients: int, alpha: float) -> int:
    """How many remain after a gate that the calibration patients set themselves."""
    distances = np.arange(patients, dtype=np.float64)
    gate = small_site_gate(distances, CalibrationSettings(alpha=alpha))
    return int(passing(gate, distances).sum())


def smallest(suffices: Callable[[int], bool]) -> int | None:
    found = bisect_left(range(MOST_PATIENTS + 1), True, lo=1, key=suffices)
    return found if found <= MOST_PATIENTS else None


def steady_from(alpha: float, tolerance: float, confidence: float) -> int | None:
    """Rounding the rank makes the chance saw up and down, so this is where it stays high."""
    # By Hoeffding's bound, no larger number can fall short.
    most = math.ceil(max(-math.log1p(-confidence) / (2 * tolerance**2), 1 / alpha))
    sizes = np.arange(1, min(most, MOST_PATIENTS) + 1)
    ranks = np.array([rank(size, alpha) for size in sizes.tolist()])
    short = betainc(ranks, np.maximum(sizes + 1 - ranks, 1), 1 - alpha - tolerance)
    failing = sizes[(ranks > sizes) | (short > 1 - confidence)]
    return int(failing.max(initial=0)) + 1


def coverage_range(patients: int, alpha: float, confidence: float) -> tuple[float, float] | None:
    """The coverage of the k-th of n scores follows Beta(k, n + 1 − k)."""
    position = rank(patients, alpha)
    if position > patients:
        return None
    tails = [(1 - confidence) / 2, (1 + confidence) / 2]
    low, high = betaincinv(position, patients + 1 - position, tails)
    return float(low), float(high)
