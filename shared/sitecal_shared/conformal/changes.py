"""What a site loses, or must know, when one calibration takes another's place."""

from collections.abc import Iterator

from sitecal_shared.conformal.calibration import Calibration
from sitecal_shared.conformal.masks import MaskCalibration
from sitecal_shared.conformal.referral_wording import reporting_rule
from sitecal_shared.errors import listing


def what_changed(
    old: Calibration | MaskCalibration, new: Calibration | MaskCalibration
) -> Iterator[str]:
    before, after = old.guarantee, new.guarantee
    if not after.holds:
        yield f"{'The guarantee is lost. ' if before.holds else ''}{after.sentence}"
        return
    if not isinstance(old, Calibration) or not isinstance(new, Calibration):
        return
    if after.error_bound and (bound := new.evidence.error_bound):
        was = old.evidence.error_bound if before.holds else None
        if not bound.holds:
            stops = "This site no longer reports any label. " if was and was.holds else ""
            yield stops + after.error_bound.sentence
        elif was is None or was.least_confidence != bound.least_confidence:
            yield f"The rule for reporting has changed. {reporting_rule(bound)}"
    if old.gate and not new.gate:
        yield "There is no longer a domain check, so unfamiliar cases are not screened out."
    elif old.gate and new.gate and new.gate.cutoff > old.gate.cutoff:
        yield (
            "The domain check is looser, so more cases of other diseases may be reported, and "
            "wrongly. Recalibrate as more patients are diagnosed."
        )
    pairs = zip(before.classes, after.classes, strict=True)
    if lost := [a.label for b, a in pairs if b.basis == "own" and a.basis != "own"]:
        yield f"Too few patients are left to set a threshold for {listing(dict.fromkeys(lost))}."
