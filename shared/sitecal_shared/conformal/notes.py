"""The small print under a guarantee: what it assumes, and what it leaves out."""

from sitecal_shared.conformal.evidence import Evidence
from sitecal_shared.conformal.gate import fewest_references
from sitecal_shared.conformal.guarantee import GateOrNone
from sitecal_shared.conformal.phrases import ASSUMPTION, all_but, count
from sitecal_shared.conformal.ranks import fewest_patients
from sitecal_shared.conformal.referral_wording import deferral_note, error_bound_notes
from sitecal_shared.settings.calibration import CalibrationSettings


def notes_on(
    evidence: Evidence, settings: CalibrationSettings, deferral: float | None
) -> tuple[str, ...]:
    notes, coverage = [], all_but(settings.alpha)
    if evidence.shortfall == "patients":
        notes.append(
            "The sets shown come from the federation's calibration patients, and may miss "
            "the true diagnosis far more often at this site."
        )
    if evidence.shortfall == "out-of-domain" and evidence.out_of_domain:
        notes.append(
            "Add patients as they come, out-of-domain cases included: leaving those out would "
            "make the guarantee false. More patients help only if more than "
            f"{coverage} of those not screened out have one of the study's diagnoses."
        )
    if evidence.shortfall is not None:
        return tuple(notes)
    notes.append("A case with any other diagnosis may still be reported, and then wrongly.")
    if evidence.out_of_domain is not None:
        notes.append(
            f"In calibration, {count(evidence.out_of_domain, 'out-of-domain')} got past the "
            "checks. Risk control counts any who get past as misses, and still keeps "
            f"{coverage} on average, provided that such cases stay as common as in "
            "calibration. That average is over the calibrations that this site might have "
            "had, so this one may cover less if it happened to see few such cases."
        )
    if settings.miss_risk is not None:
        notes.append(
            "Among the patients guaranteed, the cost of missed diagnoses, weighted as the "
            f"study sets, is at most {settings.miss_risk:g} a patient on average."
        )
    if evidence.error_bound and evidence.error_bound.holds:
        notes.extend(error_bound_notes())
    if settings.defer is not None:
        notes.append(deferral_note(settings, settings.defer, deferral))
    return (*notes, ASSUMPTION)


def gate_note(
    evidence: Evidence, settings: CalibrationSettings, gate: GateOrNone, references: int
) -> str:
    """`references` counts the in-domain tuning patients."""
    if gate != "none":
        total = evidence.patients + evidence.refused
        origin = f"set by this site's {gate} patients"
        if gate == "earlier":
            origin = "kept from before the drift alarm"
        return (
            f"The domain check, {origin}, refers cases that "
            f"look unlike the training data; they never count as covered. It set aside "
            f"{evidence.refused:,} of {count(total, 'in-domain calibration')}."
        )
    if not settings.gate:
        cause = "the study turns it off"
    elif evidence.with_items is not None:
        cause = "only tuning patients can set one where labels belong to slides or patches"
        if references < (needed := fewest_references(settings)):
            cause += f". That takes {needed:,}, and this site has {references:,}"
    elif evidence.patients <= (fewest := fewest_patients(settings)):
        cause = f"setting one takes at least {count(fewest + 1, 'calibration')}"
    else:
        cause = "every calibration patient has the same domain score"
    return f"There is no domain check, because {cause}. Unfamiliar cases are not screened out."
