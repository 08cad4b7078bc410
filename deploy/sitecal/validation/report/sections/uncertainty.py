"""Does the model know when it is wrong?"""

from collections.abc import Sequence

from sitecal.validation.analysis.book import FEWEST_RESAMPLED
from sitecal.validation.analysis.curves import CONFIDENCE_BIN
from sitecal.validation.analysis.findings import QUESTIONS, Findings, Key
from sitecal.validation.analysis.uncertainty import CONFIDENT, KEPT, KEPT_SHARES
from sitecal.validation.report import wording
from sitecal.validation.report.blocks import Cell, Plate, Section, Table
from sitecal.validation.report.wording import cell, phrase
from sitecal_shared.charts.curves import CurvePanel, Curves
from sitecal_shared.charts.forest import Mark
from sitecal_shared.metrics.reliability import CONFIDENCE_BINS

_QUALITY = ("ece", "ece_if_calibrated", "brier", "nll", "error_detection_auroc")
_COST = ("training_seconds", "scoring_ms_per_patient")
_DEFERRAL = (
    "deferred",
    "accuracy_after_deferral",
    "errors_deferred",
    "confident_errors_deferred",
    "errors_in_most_uncertain_tenth",
    "errors_above_95th_percentile",
)
_CURVES_IN_PANEL = 3  # beside the reference


def uncertainty(findings: Findings) -> Section | None:
    keys = [Key(variant.name) for variant in findings.plan.variants]
    keys = [key for key in keys if findings.get(key, metric="deferred")]
    if not keys:
        return None
    quality = (
        "On a finite sample, even a perfectly calibrated model has an ECE above zero. Costs are "
        "processor time for one repeat, over all sites."
    )
    deferral = (
        "Each site’s cut-off is fixed on its own tuning patients, and a site with too few defers "
        f"nobody. A confident error had a probability of {CONFIDENT:g} or more. The last two "
        "columns rank the held-out patients themselves."
    )
    blocks = (
        _table(findings, "Calibration, error detection and cost", keys, _QUALITY + _COST, quality),
        _table(findings, "Deferring the most uncertain", keys, _DEFERRAL, deferral),
        _plate(findings, keys),
        _reliability(findings),
    )
    title = "Does the model know when it is wrong?"
    return Section("uncertainty", title, _answers(findings, keys[0]), blocks)


def _answers(findings: Findings, key: Key) -> list[str]:
    detection = findings.get(key, metric="error_detection_auroc")
    if detection is None:
        finding = "That cannot be measured: it takes both right and wrong answers."
    else:
        unclear = wording.unclear(findings, [key.but(metric="error_detection_auroc")], 0.5)
        sides = (unclear.capitalize(), "Better than chance", "Worse than chance")
        verdict = sides[detection.side_of(0.5, QUESTIONS)]
        finding = (
            f"{verdict if detection.interval else 'Too few errors to be sure'}: uncertainty "
            "finds errors with an AUROC of "
            f"{phrase(findings, key, metric='error_detection_auroc')}."
            f" Deferring {cell(findings, key, metric='deferred').text} of patients removes "
            f"{phrase(findings, key, metric='errors_deferred')} of errors."
        )
    ece, floor = (findings.figures[key.but(metric=metric)] for metric in _QUALITY[:2])
    verdict = "clearly above" if ece.is_above(floor.value) else "not clearly above"
    calibration = (
        f"The ECE is {phrase(findings, key, metric='ece')}, {verdict} the {floor.value:.3f} that a "
        "perfectly calibrated model would score on as many patients."
    )
    return [finding, calibration]


def _table(
    findings: Findings, title: str, keys: list[Key], metrics: Sequence[str], note: str
) -> Table:
    rows: list[list[Cell | str]] = [
        [key.variant, *(cell(findings, key, metric=metric) for metric in metrics)] for key in keys
    ]
    return Table(title, ["", *wording.titles(metrics)], rows, note)


def _plate(findings: Findings, keys: list[Key]) -> Plate:
    def curve(key: Key) -> dict[float, Mark]:
        key = key.but(metric="error_among_kept", factor=KEPT)
        return wording.curve(findings, key, {100 * share: str(share) for share in KEPT_SHARES})

    first, *others = keys
    panels = [
        CurvePanel(
            wording.axis("error_among_kept"),
            {key.variant: curve(key) for key in (first, *others[start : start + _CURVES_IN_PANEL])},
        )
        for start in range(0, max(len(others), 1), _CURVES_IN_PANEL)
    ]
    caption = "Risk against coverage: the error among the least uncertain."
    return Plate("risk-coverage", caption, Curves("Patients kept, %", panels))


def _reliability(findings: Findings) -> Plate:
    key = findings.reference.but(metric="bin_accuracy", factor=CONFIDENCE_BIN)
    bins = {
        100 * found.value: level
        for level in map(str, range(1, CONFIDENCE_BINS + 1))
        if (found := findings.get(key, metric="bin_confidence", level=level))
        and (found.patients or 0) >= FEWEST_RESAMPLED
    }
    curves = {key.variant: wording.curve(findings, key, bins)}
    panel = CurvePanel(wording.axis(key.metric), curves, diagonal=True)
    caption = (
        f"Reliability of {wording.model_name(findings, key.variant)}, in bins of confidence that "
        f"have {FEWEST_RESAMPLED} patients or more. The dotted line is perfect calibration."
    )
    return Plate("reliability", caption, Curves("Probability of the likeliest class, %", [panel]))
