"""How the validation report names metrics and writes figures."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from sitecal.validation.analysis.findings import OWN, QUESTIONS, Finding, Findings, Key
from sitecal.validation.analysis.ranges import RELATIVE
from sitecal.validation.plan import Arm
from sitecal.validation.report.blocks import Cell, Table
from sitecal.validation.runs import Condition
from sitecal_shared.charts.forest import Forest, Mark, Panel
from sitecal_shared.metrics.rates import Estimate
from sitecal_shared.report.wording import counted

ALL_PATIENTS = "All patients"
# Where classes are unequal these can disagree, so neither is ever quoted without the other.
ACCURACIES = ("balanced_accuracy", "accuracy")
BY_SLIDE = (
    "The table gave no patient ids, so slides were split, not patients, and “patient” here means "
    "a slide. A patient with several slides may be on both sides of a split, which flatters "
    "accuracy and coverage, and makes intervals too narrow."
)
BY_SLIDE_CURE = "Unless each patient has one slide, run the study again with --patient-column."


class Metric(NamedTuple):
    name: str
    digits: int | None = None  # None for a share, which is written as a percentage
    higher_is_better: bool = True


METRICS = {
    "auroc": Metric("AUROC", 3),
    "auprc": Metric("AUPRC", 3),
    "accuracy": Metric("Accuracy"),
    "balanced_accuracy": Metric("Balanced accuracy"),
    "f1": Metric("F1", 3),
    "sensitivity": Metric("Sensitivity"),
    "specificity": Metric("Specificity"),
    "sensitivity_at_90_specificity": Metric("Sensitivity at 90% specificity"),
    "ppv": Metric("Positive predictive value"),
    "npv": Metric("Negative predictive value"),
    "ece": Metric("ECE", 3, False),
    "ece_if_calibrated": Metric("ECE if perfectly calibrated", 3, False),
    "brier": Metric("Brier score", 3, False),
    "nll": Metric("NLL", 3, False),
    "coverage": Metric("Coverage"),
    "worst_class_coverage": Metric("Worst class’s coverage"),
    "missed": Metric("Missed under a guarantee", None, False),
    "guaranteed": Metric("Under a guarantee"),
    "set_size": Metric("Set size", 2, False),
    "referred": Metric("Referred", None, False),
    "refused": Metric("Failed domain check", None, False),
    "reported_error": Metric("Error among reported", None, False),
    "error_reduction": Metric("Reduction in error"),
    "error_reduction_from_reference": Metric("Reduction in error"),
    "accuracy_gap": Metric("Accuracy gap", None, False),
    "coverage_gap": Metric("Coverage gap", None, False),
    "set_size_gap": Metric("Set size gap", 2, False),
    "error_detection_auroc": Metric("Error detection AUROC", 3),
    "error_among_kept": Metric("Error among those kept", None, False),
    "deferred": Metric("Deferred"),
    "accuracy_after_deferral": Metric("Accuracy of the rest"),
    "errors_deferred": Metric("Errors removed"),
    "confident_errors_deferred": Metric("Confident errors removed"),
    "errors_in_most_uncertain_tenth": Metric("Errors in the most uncertain tenth"),
    "roc_sensitivity": Metric("Sensitivity"),
    "bin_accuracy": Metric("Right"),
    "errors_above_95th_percentile": Metric("Errors above the 95th percentile"),
    "training_seconds": Metric("Training, s", 1, False),
    "scoring_ms_per_patient": Metric("Scoring, ms a patient", 2, False),
    "adaptation_applied": Metric("Guard applied it"),
    "stream_accuracy": Metric("Accuracy"),
    "stream_balanced_accuracy": Metric("Balanced accuracy"),
    "stream_entropy": Metric("Entropy, nats", 3, False),
    "batches_to_settle": Metric("Batches to settle", 1, False),
    "stream_swing": Metric("Swing", None, False),
    "intervention_variance": Metric("Variance under interventions", 5, False),
    "intervention_variance_fall": Metric("Fall in variance"),
    "intervention_variance_fall_from_reference": Metric("Fall in variance"),
    "taken_for": Metric("Share of the class", None, False),
    "ood_auroc": Metric("AUROC", 3),
    "in_domain_reported": Metric("In-domain patients reported"),
    "out_of_domain_reported": Metric("Out-of-domain cases given a label", None, False),
}
ARMS = {
    Arm.FEDERATED: "Federated",
    Arm.ALONE: "Each site alone",
    Arm.POOLED: "Pooled",
    Arm.HOSPITAL_ONLY: "Hospital only",
}
RULES = {
    OWN: "Own thresholds",
    "overall": "Own single threshold",
    "pooled": "Pooled",
    "averaged": "Averaged",
    "shared": "Federation’s",
    "federation": "Federation’s, by class",
}


def cell(findings: Findings, key: Key, **changes: object) -> Cell:
    key = key.but(**changes)
    if (found := findings.get(key)) is None:
        return Cell("–")
    return _cell(found, key)


def _cell(found: Finding, key: Key) -> Cell:
    unit = "%" if METRICS[key.metric].digits is None and not key.minus else ""
    text, note = _number(found.value, key), found.detail
    if key.metric == "referred" and text == "100.0" and found.value < 1:
        text = ">99.9"
    if key.metric == "reported_error" and found.is_thin:
        note = f"of only {counted(found.patients or 0, 'patient')}"
    if key.metric in RELATIVE and found.value < 0:
        note = "a rise"
    return Cell(text + unit, _limits(found, key), note)


def phrase(findings: Findings, key: Key, **changes: object) -> str:
    """For a sentence: 91.2% (88.0–93.9), or +1.2 points (−0.4 to +2.9)."""
    key = key.but(**changes)
    return _phrase(found, key) if (found := findings.get(key)) else "not measurable"


def fall_or_rise(found: Finding, key: Key) -> str:
    """For a relative reduction, which is never written as a negative fall."""
    if found.value >= 0:
        return f"a relative fall of {_phrase(found, key)}"
    limits = found.interval
    turned = limits and Estimate(value=-found.value, low=-limits.high, high=-limits.low)
    return f"a relative rise of {_phrase(Finding(-found.value, turned), key)}"


def _phrase(found: Finding, key: Key) -> str:
    shown = _cell(found, key)
    unit = " points" if key.minus and METRICS[key.metric].digits is None else ""
    return shown.text + unit + (f" ({shown.interval})" if shown.interval else "")


def mark(findings: Findings, key: Key, *, hollow: bool = False) -> Mark | None:
    if (found := findings.get(key)) is None:
        return None
    limits = (found.interval.low, found.interval.high) if found.interval else (found.value,) * 2
    scale = 100 if METRICS[key.metric].digits is None else 1
    return Mark(scale * found.value, scale * limits[0], scale * limits[1], hollow)


def curve(findings: Findings, key: Key, levels: Mapping[float, str]) -> dict[float, Mark]:
    """The level to draw at each place along the axis."""
    marks = {place: mark(findings, key.but(level=level)) for place, level in levels.items()}
    return {place: found for place, found in marks.items() if found}


def axis(metric: str, *, change: bool = False) -> str:
    name, digits, _ = METRICS[metric]
    if change:
        return f"{name},\nchange{' in points' if digits is None else ''}"
    return f"{name}, %" if digits is None else name


def titles(metrics: Sequence[str]) -> list[str]:
    return [METRICS[metric].name for metric in metrics]


def model_name(findings: Findings, variant: str) -> str:
    """Inside a sentence, where a bare name such as Default would not read as one."""
    return f"the model “{variant}”" if len(findings.plan.variants) > 1 else "the model"


def lower(metric: str) -> str:
    """Its name inside a sentence."""
    name = METRICS[metric].name
    return name if name[1].isupper() or metric in ("f1", "brier") else name[0].lower() + name[1:]


def direction(findings: Findings, key: Key, among: int = 1) -> int:
    """For a difference: 1 if clearly better, -1 if clearly worse, 0 if it could be chance.

    It is one `among` so many that are looked at together.
    """
    if (found := findings.get(key)) is None:
        return 0
    rise = found.side_of(0, max(among, QUESTIONS))
    return rise if METRICS[key.metric].higher_is_better else -rise


def effect(findings: Findings, key: Key, where: str = "") -> str:
    """For a difference: accuracy by +1.2 points (+0.4 to +2.9), a clear gain."""
    chance = "which could be chance" + " among so many comparisons" * _borderline(
        findings, [key], 0
    )
    verdict = (chance, "a clear gain", "a clear loss")[direction(findings, key)]
    return f"{lower(key.metric)} by {phrase(findings, key)}{where}, {verdict}"


def _borderline(findings: Findings, keys: Iterable[Key], limit: float) -> bool:
    return any(found.side_of(limit, 1) for key in keys if (found := findings.get(key)))


def unclear(findings: Findings, keys: Iterable[Key], limit: float = 0) -> str:
    """For no verdict. A reader may see an interval that excludes the limit, and ask why."""
    if _borderline(findings, keys, limit):
        return "not clearly, allowing for the number of comparisons"
    return "not measurably"


def change_cell(findings: Findings, key: Key, among: int = 1) -> Cell:
    shown, sign = cell(findings, key), direction(findings, key, among)
    note = ", ".join(filter(None, (("", "better", "worse")[sign], shown.note)))
    return Cell(shown.text, shown.interval, note, alarming=sign < 0)


def scopes(findings: Findings) -> dict[str, str]:
    """Each row's title, under its `hospital` in a key."""
    return {"": ALL_PATIENTS} | {hospital: hospital for hospital in findings.plan.hospitals}


def measured_at(findings: Findings, key: Key, hospital: str) -> int:
    """The different patients behind a hospital's figures: all of them, if it was left out."""
    at = Key(key.variant, "accuracy", hospital=hospital)
    keys = [at.but(arm=arm) for arm in ARMS]
    if key.arm == Arm.LEFT_OUT:
        keys = [at.but(arm=key.arm, condition=Condition.UNADAPTED)]
    return next((found.patients or 0 for found in map(findings.get, keys) if found), 0)


def hospital_table(
    findings: Findings,
    key: Key,
    title: str,
    columns: Iterable[str],
    cells: Callable[[str], Iterable[Cell | str]],
    *,
    note: str = "",
    folded: bool = False,
) -> Table:
    """A row for each of `scopes`: its patients, then its `cells`."""
    rows: list[list[Cell | str]] = [
        [name, f"{measured_at(findings, key, site):,}", *cells(site)]
        for site, name in scopes(findings).items()
    ]
    return Table(title, ["", "Patients", *columns], rows, note, folded)


def hospital_forest(findings: Findings, key: Key, panels: Sequence[Panel]) -> Forest:
    """The panels have a mark for each of `scopes`."""
    rows = scopes(findings)
    return Forest([*rows.values()], panels, [measured_at(findings, key, site) for site in rows])


def _number(value: float, key: Key) -> str:
    digits, value = METRICS[key.metric].digits, round(value, 9) + 0.0
    value, digits = (100 * value, 1) if digits is None else (value, digits)
    return f"{value:{'+' if key.minus and value else ''}.{digits}f}".replace("-", "−")


def _limits(found: Finding, key: Key) -> str:
    if found.interval is None:
        return ""
    joint = " to " if key.minus or found.interval.low < 0 else "–"
    # A ratio to a few errors has no useful lower limit. results.csv has the number.
    vast = key.metric in RELATIVE and found.interval.low < -1 <= found.value
    return (
        ("under −100" if vast else _number(found.interval.low, key))
        + joint
        + _number(found.interval.high, key)
    )
