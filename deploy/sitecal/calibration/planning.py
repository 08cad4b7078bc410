"""`sitecal.plan`: how many calibration patients a site needs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from sitecal.calibration.chances import (
    MOST_PATIENTS,
    chance_of_enough,
    coverage_range,
    passing_patients,
    smallest,
    steady_from,
)
from sitecal_shared.arrays import Floats
from sitecal_shared.conformal.error_bound import fewest_selected
from sitecal_shared.conformal.ranks import fewest_patients
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.limits import MAX_CLASSES
from sitecal_shared.report.wording import target
from sitecal_shared.roles import CALIBRATING_SHARE, FEWEST_TO_TRAIN
from sitecal_shared.settings.calibration import CalibrationSettings
from sitecal_shared.settings_file import validated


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
        return Need(goal, smallest(lambda n: n > passed and passing_patients(n, alpha) >= passed))

    def enough_of(some: Floats) -> int | None:
        return smallest(lambda n: chance_of_enough(n, some, fewest) >= confidence)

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
        steady = steady_from(alpha, tolerance, confidence)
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
        passed = passing_patients(patients, alpha) if gate else patients
        chances = {c: chance_of_enough(passed, np.array([s]), fewest) for c, s in shares.items()}
        outlook = Outlook(patients, passed, coverage_range(passed, alpha, confidence), chances)
    return Plan(alpha, confidence, tuple(needs), outlook)


def _shares(mix: Mapping[str, float]) -> dict[str, float]:
    if mix and not 2 <= len(mix) <= MAX_CLASSES:
        raise SitecalError(f"The mix must name all the classes: from 2 to {MAX_CLASSES}.")
    if wrong := [name for name, amount in mix.items() if not 0 < amount < math.inf]:
        raise SitecalError(f"Give {listing(wrong)} a share or a count above 0, or leave it out.")
    total = sum(mix.values())
    if mix and total < 0.98:
        raise SitecalError(f"The shares of the mix sum to {total:.3g}. Name every class.")
    return {name: amount / total for name, amount in mix.items()}
