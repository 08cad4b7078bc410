"""Are out-of-domain cases caught?"""

from collections.abc import Iterator

from sitecal.validation.analysis.domain import DEFENCES, RISK_CONTROL, SCORE
from sitecal.validation.analysis.findings import OWN, Findings, Key
from sitecal.validation.report import wording
from sitecal.validation.report.blocks import Block, Cell, Plate, Section, Table
from sitecal.validation.report.wording import cell, phrase
from sitecal_shared.charts.forest import Panel
from sitecal_shared.names import in_words

_OUTCOMES = (
    "coverage",
    "guaranteed",
    "missed",
    "out_of_domain_reported",
    "in_domain_reported",
    "reported_error",
)
_NOTE = (
    "An out-of-domain case that passes the domain check is never covered. Risk control also "
    "calibrates on such cases, and refers everyone when too many pass: what it keeps within α is "
    "the share missed under a guarantee. These intervals take the thresholds as given."
)


def domain(findings: Findings) -> Section | None:
    scores = list(dict.fromkeys(key.level for key in findings.figures if key.factor == SCORE))
    if not scores:
        return None
    areas = findings.reference.but(metric="ood_auroc", factor=SCORE)
    rows: list[list[Cell | str]] = [
        [variant.name, *(cell(findings, areas, variant=variant.name, level=s) for s in scores)]
        for variant in findings.plan.variants
    ]
    key = findings.reference.but(rule=OWN, alpha=findings.alphas[0])
    columns = ["", *(score.capitalize() for score in scores)]
    blocks: list[Block] = [Table("AUROC of each score", columns, rows), _plate(findings, key)]
    blocks += [_defences(findings, key.but(alpha=alpha)) for alpha in findings.alphas]
    blocks += [_NOTE, _hospitals(findings, key)]
    found = [f"{score} {phrase(findings, areas, level=score)}" for score in scores]
    answers = [
        " ".join(_answer(findings, key)),
        "Between the outside cohort and held-out patients, the AUROCs are: "
        f"{in_words(found, most=None)}.",
    ]
    return Section("domain", "Are out-of-domain cases caught?", answers, blocks)


def _answer(findings: Findings, key: Key) -> Iterator[str]:
    share = findings.plan.design.contamination
    yield f"With {100 * share:g}% of cases out of domain, at α = {key.alpha:g}:"
    for defence in DEFENCES:
        at = key.but(condition=defence)
        opening = f"with {defence}" if defence == DEFENCES[0] else f"With the {defence}"
        coverage, missed = (findings.get(at, metric=metric) for metric in ("coverage", "missed"))
        if coverage is None or missed is None:
            yield f"{opening}, every patient is referred."
            continue
        # Risk control bounds misses over all splits, and refers everyone in the hardest.
        controlled, alpha = defence == RISK_CONTROL, key.alpha or 0
        shown = phrase(findings, at, metric="coverage")
        if missed.is_above(alpha) or (not controlled and coverage.is_below(1 - alpha)):
            verdict = f"fails, at {shown}"
        elif coverage.value >= 1 - alpha:
            verdict = f"holds, at {shown}"
        elif controlled and missed.value <= alpha:
            verdict = f"holds only by referring everyone at times, and is otherwise {shown}"
        else:
            verdict = f"is {shown}, short by what could be chance"
        reported = cell(findings, at, metric="in_domain_reported").text
        yield f"{opening}, coverage {verdict}, and {reported} of in-domain patients are reported."


def _defences(findings: Findings, key: Key) -> Table:
    rows: list[list[Cell | str]] = [
        [name.capitalize(), *(cell(findings, key, condition=name, metric=m) for m in _OUTCOMES)]
        for name in DEFENCES
    ]
    title = f"With outside cases mixed in, α = {key.alpha:g}"
    return Table(title, ["", *wording.titles(_OUTCOMES)], rows)


def _hospitals(findings: Findings, key: Key) -> Table:
    pairs = [(metric, name) for metric in ("missed", "in_domain_reported") for name in DEFENCES]

    def cells(site: str) -> list[Cell]:
        return [cell(findings, key, hospital=site, metric=m, condition=c) for m, c in pairs]

    columns = [f"{wording.METRICS[metric].name}: {name}" for metric, name in pairs]
    title, note = f"At each hospital, α = {key.alpha:g}", "Patients are those in domain."
    return wording.hospital_table(findings, key, title, columns, cells, note=note, folded=True)


def _plate(findings: Findings, key: Key) -> Plate:
    scopes = wording.scopes(findings)

    def panel(metric: str, goal: float | None) -> Panel:
        at = key.but(metric=metric)
        series = {
            name.capitalize(): [
                wording.mark(findings, at.but(condition=name, hospital=site)) for site in scopes
            ]
            for name in DEFENCES
        }
        return Panel(wording.axis(metric), series, goal)

    panels = [panel("missed", 100 * findings.alphas[0]), panel("in_domain_reported", None)]
    caption = (
        f"With outside cases mixed in, at α = {key.alpha:g}. Misses should lie "
        "left of the dashed line; referring everyone misses nobody, and shows on the right."
    )
    return Plate("out-of-domain", caption, wording.hospital_forest(findings, key, panels))
