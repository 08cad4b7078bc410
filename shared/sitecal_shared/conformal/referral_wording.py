"""In plain words: the bound on wrong reports, and deferral."""

from sitecal_shared.conformal.error_bound import ErrorBound, fewest_selected
from sitecal_shared.conformal.guarantee import ErrorGuarantee
from sitecal_shared.conformal.phrases import all_but, at_least, count, percent
from sitecal_shared.settings.calibration import CalibrationSettings


def describe_error_bound(bound: ErrorBound, risk: float, delta: float) -> ErrorGuarantee:
    claim = f"at most {percent(risk)} of reported labels are wrong"
    seen = f"{count(bound.selected, 'confident calibration')}, with {bound.wrong:,} wrong"
    needed: int | None = 0
    if bound.holds:
        sentence = f"With {all_but(delta)} confidence, {claim}. That rests on {seen}. "
        sentence += reporting_rule(bound)
    else:
        sentence = (
            f"No label is reported, because this site cannot yet show, with {all_but(delta)} "
            f"confidence, that {claim}. It has {seen}"
        )
        if bound.wrong and bound.wrong >= risk * bound.selected:
            needed = None
            sentence += ", and at that rate no number of patients would show it."
        else:
            needed = fewest_selected(bound.wrong, risk, delta) - bound.selected
            sentence += f"; it needs at least {needed:,} more, and more again for each one wrong."
    return ErrorGuarantee(
        holds=bound.holds, max_error=risk, delta=delta, patients_needed=needed, sentence=sentence
    )


def reporting_rule(bound: ErrorBound) -> str:
    if not bound.least_confidence:
        return "The likeliest label is reported whatever its probability, unless a check refers it."
    return f"To be reported, a label needs a probability of {at_least(bound.least_confidence)}."


def error_bound_notes() -> tuple[str, ...]:
    return (
        "The limit on wrong reports is for all diagnoses together: a rare one may be wrong more "
        "often. It assumes that other diseases stay no more common than in calibration.",
        "A report shows only the likeliest label, even if the set had others. The guarantee for "
        "sets counts those others too, so for a report, go by the limit on wrong reports.",
    )


def deferral_note(settings: CalibrationSettings, share: float, cutoff: float | None) -> str:
    if cutoff is None:
        return (
            f"Nobody is deferred: the study asks for the most uncertain {percent(share)}, but this "
            f"site has too few tuning patients with any {settings.defer_by} uncertainty to say who "
            "they are."
        )
    return (
        f"A patient whose {settings.defer_by} uncertainty is above {cutoff:g} is deferred: "
        f"referred, whatever their set. That is about the highest {percent(share)} of this site's "
        "tuning patients or, if it adapted again in daily use, of the adapter's patients. The "
        "deferred keep their set, and the guarantee for sets counts them. It does not "
        "hold for the deferred alone, or for the rest alone."
    )
