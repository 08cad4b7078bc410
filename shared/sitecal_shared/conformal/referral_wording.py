"""In plain words: the bound on wrong reports, and deferral."""

from sitecal_shared.conformal.error_bound import ErrorBound, fewest_selected
from sitecal_shared.conformal.guarantee import ErrorGuarantee
from sitecal_shared.conformal.phrases import all_but, count, percent
from sitecal_shared.settings.calibration import CalibrationSettings


def describe_error_bound(bound: ErrorBound, risk: float, delta: float) -> ErrorGuarantee:
    claim = f"at most {percent(risk)} of reported labels are wrong"
    seen = f"{count(bound.selected, 'confident calibration')}, with {bound.wrong:,} wrong"
    needed: int | None = 0
    if bound.holds:
        sentence = f"With {all_but(delta)} confidence, {claim}. That rests on {seen}."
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


def error_bound_note(settings: CalibrationSettings) -> str:
    return (
        "The bound on wrong reports is for all diagnoses together, and assumes that other diseases "
        "stay no more common than in calibration. A reported patient's set is cut to their "
        "likeliest label, and the guarantees for sets, class by class too, are for the set before "
        f"that cut. So at most {percent(settings.alpha)} of patients are referred with a set that "
        "misses their diagnosis, but the sets as shown may miss more."
    )


def deferral_note(settings: CalibrationSettings, share: float, *, has_cutoff: bool) -> str:
    if not has_cutoff:
        return (
            f"Nobody is deferred: the study asks for the most uncertain {percent(share)}, but this "
            "site has too few tuning patients to say who they are."
        )
    return (
        f"A patient whose {settings.defer_by} uncertainty would be among the highest "
        f"{percent(share)} of this site's "
        "tuning patients is deferred: referred, whatever their set. They keep that set, and the "
        "guarantee for sets counts them. It does not hold for the deferred alone, or for the rest "
        "alone."
    )
