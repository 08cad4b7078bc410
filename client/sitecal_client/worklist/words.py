"""Decisions and their reasons, for a pathologist."""

from sitecal_client.daily.tables import Cause, Decision
from sitecal_shared.conformal.patients import Reason
from sitecal_shared.report.wording import REFERRALS

# Those who need a pathologist come first. Each has its name and its badge's tone.
DECISIONS = {
    Decision.REFER: ("Referred", "warn"),
    Decision.AUDIT: ("Awaiting audit", "busy"),
    Decision.UNPROCESSED: ("Unprocessed", "bad"),
    Decision.REPORT: ("Reported", "good"),
}
_CAUSES: dict[str, str] = {
    Cause.BAD_ROW: "Fault in the case list",
    Cause.FAILED: "Unusable slide or features",
    Cause.AWAITED: "No slide or features yet",
    Cause.INCOMPLETE: "Still being written",
    Cause.UNLISTED: "Not in the case list",
}
REASONS: dict[str, str] = {
    Reason.SINGLE: "One label",
    Decision.AUDIT: "Drawn at random",
    **{reason.value: name for reason, name in REFERRALS.items()},
    **_CAUSES,
}
FILTERS: dict[str, str] = {
    Decision.REFER: "Referred",
    **{reason: f"Referred: {name.lower()}" for reason, name in REFERRALS.items()},
    Decision.AUDIT: "Awaiting audit",
    Decision.UNPROCESSED: "Unprocessed",
    Decision.REPORT: "Reported",
}
EXPLANATIONS = {
    Reason.SINGLE: "Exactly one label met this site’s rule for reporting.",
    Reason.MULTIPLE: "More than one label met this site’s threshold. A pathologist must decide.",
    Reason.EMPTY: "No label met this site’s threshold. A pathologist must decide.",
    Reason.NOT_LIKELIEST: (
        "One label met this site’s threshold, but another is likelier, and only missed its own, "
        "stricter threshold. A pathologist must decide."
    ),
    Reason.OUT_OF_DOMAIN: (
        "The slides are unlike those that the model learnt from, so it gives no set, and its "
        "probabilities should not be trusted. A pathologist must decide."
    ),
    Reason.DEFERRED: (
        "The study defers its most uncertain patients, whatever their sets. "
        "A pathologist must decide."
    ),
    Reason.LOW_CONFIDENCE: (
        "One label met this site’s threshold, but the study also limits how often a reported label "
        "is wrong, and the site has not shown that at this probability. A pathologist must decide."
    ),
    Reason.NO_ERROR_BOUND: (
        "The study limits how often a reported label is wrong, and this site has not yet shown "
        "that limit. So it reports no case, however confident. A pathologist must decide."
    ),
    Reason.NO_GUARANTEE: (
        "The site had too few calibration patients or a drift alarm, or this patient shaped the "
        "model or belongs to another site. A pathologist must decide."
    ),
}


def probability(value: float) -> str:
    """Never 0% or 100%, which would read as certainty."""
    if value < 0.001:  # a rare class's threshold can be down here
        return "<0.0001%" if value < 1e-6 else f"{100 * value:.1g}%"
    return ">99.9%" if value > 0.999 else f"{value:.1%}"


def beside(value: float, limit: float) -> tuple[str, str]:
    """A figure and its limit, with as many decimals as it takes to tell them apart."""
    forms = (".2f", ".3f", ".4f", ".4g", ".6g", ".9g")  # a confident model's cut-off can be tiny
    form = next((form for form in forms if format(value, form) != format(limit, form)), ".2f")
    return format(value, form), format(limit, form)
