"""`sitecal.plan`: how many calibration patients a site needs."""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import betainc, betaincinv, gammaln

from sitecal_shared.arrays import Floats
from sitecal_shared.conformal.error_bound import fewest_selected
from sitecal_shared.conformal.gate import passing, small_site_gate
from sitecal_shared.conformal.ranks import fewest_patients, rank
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.limits import MAX_CLASSES
from sitecal_shared.report.wording import target
from sitecal_shared.roles import CALIBRATING_SHARE, FEWEST_TO_TRAIN
from sitecal_shared.settings.calibration import CalibrationSettings
from sitecal_shared.settings_file import validated

MOST_PATIENTS = 100_000
# A Poisson count is this many standard deviations from its mean with negligible probability.
_SPREAD = 12


@dataclass(frozen=True)
class Need:
    goal: str
    patients: int | None  # to calibrate; None if over MOST_PATIENTS

    @property
    def if_training(self) -> int | None:
        """The labelled patients that leave so many to calibrate, on average."""
        if self.patients is None:
            return None
        return max(FEWEST_TO_TRAIN, math.ceil(round(self.patients / CALIBRATING_SHARE, 6)))


@dataclass(frozen=True)
class Outlook:
    """What a given number of calibration patients supports."""

    patients: int
    passing: int
    coverage: tuple[float, float] | None  # the central range over calibrations; None: no guarantee
    class_chances: dict[str, float]  # that each class gets its own guarantee


@dataclass(frozen=True)
class Plan:
    alpha: float
    confidence: float
    needs: tuple[Need, ...]
    outlook: Outlook | None


def plan(
    *,
    alpha: float = 0.1,
    mix: Mapping[str, float] | None = None,
    confidence: float = 0.9,
    tolerance: float = 0.03,
    gate: bool = True,
    max_error: float | None = None,
    patients: int | None = None,
) -> Plan:
    """`mix` holds each class's share or count. With `gate`, one patient in 20 is set aside."""
    for name, value in {"confidence": confidence, "tolerance": tolerance}.items():
        if not 0 < value < 1:
            raise SitecalError(
                f"{name} is {value}. Give a share between 0 and 1, not a percentage."
            )
    if patients is not None and not 1 <= patients <= MOST_PATIENTS:
        raise SitecalError(f"patients is {patients:,}. Give a number from 1 to {MOST_PATIENTS:,}.")
    settings = validated(
        CalibrationSettings, {"alpha": alpha, "max_error": max_error}, source="the plan"
    )
    sure = settings.model_copy(update={"pac_delta": round(1 - confidence, 12)})
    shares, fewest = _shares(mix or {}), fewest_patients(settings)
    promised = target(alpha)
    likely = f"{100 * confidence:g}%"

    def need(goal: str, passed: int | None, *, gated: bool = gate) -> Need:
        if passed is None or passed > MOST_PATIENTS:
            return Need(goal, None)
        if not gated:
            return Need(goal, passed)
        return Need(goal, _smallest(lambda n: n > passed and _passing(n, alpha) >= passed))

    def enough_of(some: Floats) -> int | None:
        return _smallest(lambda n: chance_of_enough(n, some, fewest) >= confidence)

    needs = [need(f"{promised} coverage on average", fewest, gated=False)]
    if gate:
        needs.append(need("The same, with a domain check", fewest))
    needs += [
        need(f"{name} has its own guarantee, {likely} likely", enough_of(np.array([share])))
        for name, share in shares.items()
    ]
    if shares:
        every = enough_of(np.array(list(shares.values())))
        needs.append(need(f"Every class has its own, {likely} likely", every))
    if tolerance < 1 - alpha:
        floor = f"{100 * (1 - alpha - tolerance):.4g}%"
        steady = _steady(alpha, tolerance, confidence)
        needs.append(need(f"One calibration covers {floor} or more, {likely} likely", steady))
    needs.append(
        need(
            f"One calibration covers {promised} or more, {likely} likely, with "
            f"calibration.pac_delta = {1 - confidence:.3g}",
            fewest_patients(sure),
        )
    )
    if max_error is not None:
        # The bound counts reported patients, and how many those are depends on the model.
        needs += [
            need(
                f"At most {100 * max_error:g}% of reported labels wrong, {likely} sure, if the "
                f"model reports half and errs on {wrong} of them",
                2 * fewest_selected(wrong, max_error, 1 - confidence),
                gated=False,
            )
            for wrong in (0, 2)
        ]
    outlook = None
    if patients is not None:
        passed = _passing(patients, alpha) if gate else patients
        chances = {c: chance_of_enough(passed, np.array([s]), fewest) for c, s in shares.items()}
        outlook = Outlook(patients, passed, _coverage_range(passed, alpha, confidence), chances)
    return Plan(alpha, confidence, tuple(needs), outlook)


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
def _passing(patients: int, alpha: float) -> int:
    """How many remain after a gate that the calibration patients set themselves."""
    distances = np.arange(patients, dtype=np.float64)
    gate = small_site_gate(distances, CalibrationSettings(alpha=alpha))
    return int(passing(gate, distances).sum())


def _smallest(suffices: Callable[[int], bool]) -> int | None:
    found = bisect_left(range(MOST_PATIENTS + 1), True, lo=1, key=suffices)
    return found if found <= MOST_PATIENTS else None


def _steady(alpha: float, tolerance: float, confidence: float) -> int | None:
    """Rounding the rank makes the chance saw up and down, so this is where it stays high."""
    # By Hoeffding's bound, no larger number can fall short.
    most = math.ceil(max(-math.log1p(-confidence) / (2 * tolerance**2), 1 / alpha))
    sizes = np.arange(1, min(most, MOST_PATIENTS) + 1)
    ranks = np.array([rank(size, alpha) for size in sizes.tolist()])
    short = betainc(ranks, np.maximum(sizes + 1 - ranks, 1), 1 - alpha - tolerance)
    failing = sizes[(ranks > sizes) | (short > 1 - confidence)]
    return int(failing.max(initial=0)) + 1


def _coverage_range(patients: int, alpha: float, confidence: float) -> tuple[float, float] | None:
    """The coverage of the k-th of n scores follows Beta(k, n + 1 − k)."""
    position = rank(patients, alpha)
    if position > patients:
        return None
    tails = [(1 - confidence) / 2, (1 + confidence) / 2]
    low, high = betaincinv(position, patients + 1 - position, tails)
    return float(low), float(high)


def _shares(mix: Mapping[str, float]) -> dict[str, float]:
    if mix and not 2 <= len(mix) <= MAX_CLASSES:
        raise SitecalError(f"The mix must name all the classes: from 2 to {MAX_CLASSES}.")
    if wrong := [name for name, amount in mix.items() if not 0 < amount < math.inf]:
        raise SitecalError(f"Give {listing(wrong)} a share or a count above 0, or leave it out.")
    total = sum(mix.values())
    if mix and total < 0.98:
        raise SitecalError(f"The shares of the mix sum to {total:.3g}. Name every class.")
    return {name: amount / total for name, amount in mix.items()}
