"""How the report and the terminal write figures and name things."""

import math

from sitecal_shared.conformal import phrases
from sitecal_shared.conformal.patients import Reason
from sitecal_shared.metrics.rates import Estimate, Rate
from sitecal_shared.roles import AdaptationVerdict
from sitecal_shared.settings.calibration import CalibrationSettings

REFERRALS = {
    Reason.MULTIPLE: "Several labels",
    Reason.EMPTY: "No label fits",
    Reason.NOT_LIKELIEST: "Model favours another label",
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
ADAPTATIONS = {
    AdaptationVerdict.APPLIED: "applied",
    AdaptationVerdict.ROLLED_BACK: "not applied (harmful)",
    AdaptationVerdict.SHADOW: "not applied (no evidence)",
    AdaptationVerdict.UNAVAILABLE: "not applied (not possible)",
    AdaptationVerdict.OFF: "off",
}
MEASURES = {"accuracy": "Accuracy", "coverage": "Coverage", "set_size": "Set size"}


def percent(estimate: Estimate) -> str:
    """An exact figure gets a decimal place, so that 89.6% never reads as 90%."""
    if _is_rounded(estimate):
        # Only rounding to hundredths leaves an interval narrower than a twentieth.
        return about(estimate.value, fine=estimate.high - estimate.low < 0.045)
    return exactly(estimate.value, places=1)


def about(share: float, *, fine: bool = False) -> str:
    """Of a share rounded to 0.05 or, if `fine`, to 0.01. A rounded 0 may not be none."""
    margin = 1 if fine else 3
    return {0.0: f"under {margin}%", 1.0: f"over {100 - margin}%"}.get(share, f"~{share:.0%}")


def exactly(share: float, places: int = 0) -> str:
    """0% is none, and 100% all."""
    if share in (0, 1):
        return f"{share:.0%}"
    step = 10**-places
    ends = {0.0: f"under {step:g}%", 100.0: f"over {100 - step:g}%"}
    return ends.get(round(100 * share, places), f"{share:.{places}%}")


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
