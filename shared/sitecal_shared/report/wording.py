"""How the report and the terminal write figures and name things."""

import math

from sitecal_shared.conformal import phrases
from sitecal_shared.conformal.patients import Reason
from sitecal_shared.metrics.rates import Estimate, Rate
from sitecal_shared.settings.calibration import CalibrationSettings

REFERRALS = {
    Reason.MULTIPLE: "Several labels",
    Reason.EMPTY: "No label fits",
    Reason.OUT_OF_DOMAIN: "Failed domain check",
    Reason.NO_GUARANTEE: "No guarantee",
    Reason.DEFERRED: "Among the most uncertain",
    Reason.LOW_CONFIDENCE: "Not confident enough",
    Reason.NO_ERROR_BOUND: "Error limit not yet shown",
}
RULES = {
    "auto": "Site and class thresholds",
    "overall": "Site threshold alone",
    "class": "Own class thresholds alone",
    "group": "Class thresholds in each group",
    "shared": "One threshold for all sites",
}
MEASURES = {"accuracy": "Accuracy", "coverage": "Coverage", "set_size": "Set size"}


def percent(estimate: Estimate) -> str:
    """An exact figure gets a decimal place, so that 89.6% never reads as 90%."""
    if _is_rounded(estimate):
        return f"~{estimate.value:.0%}"
    return f"{estimate.value:.0%}" if estimate.value in (0, 1) else f"{estimate.value:.1%}"


def _is_rounded(estimate: Estimate) -> bool:
    if isinstance(estimate, Rate):
        return estimate.total is None
    return all(round(number, 2) == number for _, number in estimate)


def percent_interval(estimate: Estimate) -> str:
    """Rounded outwards."""
    low, high = (round(100 * limit, 9) for limit in (estimate.low, estimate.high))
    return f"{math.floor(low)}–{math.ceil(high)}%"


def target(alpha: float) -> str:
    """The coverage that alpha promises: 0.025 gives 97.5%."""
    return phrases.all_but(alpha)


def error_limit(settings: CalibrationSettings) -> str:
    """What a study promises of reported labels."""
    if settings.max_error is None:
        return "That does not limit how often a reported label is wrong, so read that figure too."
    return (
        f"The study also limits wrong labels to {phrases.percent(settings.max_error)} of those "
        f"reported, with {target(settings.max_error_delta)} confidence. A site that cannot yet "
        "show that limit refers every case, even if its sets are guaranteed."
    )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
