"""TRUECAM's comparison: a model that answers every case, against one that may refer."""

from collections.abc import Iterator

from sitecal.validation.analysis.findings import OWN, Findings, Key
from sitecal.validation.report import wording
from sitecal.validation.report.blocks import Cell, Section, Table
from sitecal.validation.report.wording import cell, phrase
from sitecal_shared.report.wording import counted

_CONFORMAL = ("coverage", "set_size", "referred", "reported_error")


def reporting(findings: Findings) -> Section | None:
    key = findings.reference.but(rule=OWN)
    if not (accuracy := findings.get(findings.reference, metric="accuracy")):
        return None
    answers = [_reduction(findings, key.but(alpha=alpha)) for alpha in findings.alphas]
    answers[0] = (
        f"If it answers every case, {wording.model_name(findings, key.variant)} gets "
        f"{1 - accuracy.value:.1%} of them wrong. {answers[0]}"
    )
    tables = [_reported(findings, key.but(alpha=alpha)) for alpha in findings.alphas]
    return Section("reporting", "Are reported cases more often right?", answers, tables)


def _reduction(findings: Findings, key: Key) -> str:
    if not (error := findings.get(key, metric="reported_error")):
        return f"At α = {key.alpha:g}, no case is reported."
    referred = phrase(findings, key, metric="referred")
    if error.is_thin:
        return (
            f"At α = {key.alpha:g}, too few are reported to tell: {referred} are referred, and "
            f"only {counted(error.patients or 0, 'patient')} ever got a label."
        )
    reduction = key.but(metric="error_reduction")
    unclear = wording.unclear(findings, [reduction])
    if not (found := findings.get(reduction)) or not found.interval:
        unclear = "too few errors to tell"
    verdict = (unclear, "yes", "no")[wording.direction(findings, reduction)]
    relative = f", {wording.fall_or_rise(found, reduction)}" if found else ""
    return (
        f"At α = {key.alpha:g}, {verdict}: with {referred} referred, "
        f"{phrase(findings, key, metric='reported_error')} of reported cases are wrong{relative}."
    )


def _reported(findings: Findings, key: Key) -> Table:
    def row(name: str) -> Iterator[Cell | str]:
        at = key.but(variant=name)
        accuracy = findings.get(Key(name, "accuracy"))
        yield from (name, f"{1 - accuracy.value:.1%}" if accuracy else "–")
        yield from (cell(findings, at, metric=metric) for metric in _CONFORMAL)
        against = "error_reduction" if name == key.variant else "error_reduction_from_reference"
        yield cell(findings, at, metric=against)

    columns = ["", "Error, all cases", *wording.titles(_CONFORMAL), "Reduction in error"]
    rows = [list(row(variant.name)) for variant in findings.plan.variants]
    note = f"Each reduction is relative to the error of {key.variant} on all cases."
    return Table(f"α = {key.alpha:g}", columns, rows, note)
