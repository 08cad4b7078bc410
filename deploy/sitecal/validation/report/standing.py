"""Whether a hospital's mean coverage keeps the promise."""

from enum import StrEnum

from sitecal.validation.analysis.findings import Findings, Key
from sitecal_shared.conformal.ranks import fewest_patients

STANDARD_ERRORS = 3  # many hospitals and levels are checked at once
_NEARLY_ALL = 0.995


class Standing(StrEnum):
    HOLDS = "holds"
    # Below the target on these patients, by less than other patients of the hospital might differ.
    SHORT = "short"
    FAILS = "fails"
    REFERS_ALL = "refers all"
    UNKNOWN = "not measured"


def standing(findings: Findings, key: Key) -> Standing:
    """For a key with a rule and an α.

    A site's own threshold covers 1 − α of any fixed patients over all their splits, so only the
    Monte Carlo error can excuse it. Whether another threshold fails is a claim about the
    hospital's patients at large, which takes the interval.
    """
    coverage, referred = (findings.get(key, metric=metric) for metric in ("coverage", "referred"))
    if key.alpha is None or referred is None:
        return Standing.UNKNOWN
    if coverage is None:
        return Standing.REFERS_ALL
    target, value, error = 1 - key.alpha, coverage.value, coverage.monte_carlo_error
    missed = findings.get(key, metric="missed")
    if missed and findings.plan.variant(key.variant).study.out_of_domain:
        # There, a guarantee is withheld in just those splits that test few out-of-domain cases.
        value, error = 1 - missed.value, missed.monte_carlo_error
    if value + STANDARD_ERRORS * (error or 0) < target - 1e-9:
        # Only a shortfall is looked for, so each hospital is half of a two-sided comparison.
        among = len(findings.plan.hospitals) / 2
        return Standing.FAILS if coverage.is_below(target, among) else Standing.SHORT
    return Standing.REFERS_ALL if referred.value >= _NEARLY_ALL else Standing.HOLDS


def patients_needed(findings: Findings, key: Key) -> int:
    """The fewest calibration patients who, passing the gate, give a guarantee at the key's α."""
    settings = findings.plan.variant(key.variant).study.calibration
    return fewest_patients(settings.model_copy(update={"alpha": key.alpha}))


def hospitals_by_standing(findings: Findings, key: Key) -> dict[Standing, list[str]]:
    found: dict[Standing, list[str]] = {kind: [] for kind in Standing}
    for hospital in findings.plan.hospitals:
        found[standing(findings, key.but(hospital=hospital))].append(hospital)
    return found
