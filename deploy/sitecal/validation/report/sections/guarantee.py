"""Does the guarantee hold at every hospital?"""

from collections.abc import Iterator

from sitecal.validation.analysis.findings import OWN, Findings, Key
from sitecal.validation.report import wording
from sitecal.validation.report.blocks import Block, Cell, Plate, Section, Table
from sitecal.validation.report.standing import (
    STANDARD_ERRORS,
    Standing,
    hospitals_by_standing,
    standing,
)
from sitecal.validation.report.wording import RULES, cell, names, phrase
from sitecal_shared.charts.forest import Forest, Panel
from sitecal_shared.report.wording import counted, target

SHARED = ("pooled", "averaged", "shared")
_OUTCOMES = ("coverage", "worst_class_coverage", "set_size", "referred", "reported_error")
_PANELS = 3
_REFERS_ALL = Cell("Refers all")
LEGEND = (
    "Coverage counts patients who passed the gate, in splits that gave a guarantee. “Short” is "
    f"below the target by more than {STANDARD_ERRORS} Monte Carlo errors; “fails” is so far below "
    "that the whole interval is. A hospital that refers all its patients has shown nothing."
)


def guarantee(findings: Findings) -> Section | None:
    key = findings.reference.but(rule=OWN)
    alphas = [a for a in findings.alphas if findings.get(key, metric="referred", alpha=a)]
    if not alphas:
        return None
    answers = [_answer(findings, key.but(alpha=alpha)) for alpha in alphas]
    blocks: list[Block] = [*_plates(findings, alphas), LEGEND]
    for alpha in alphas:
        at_alpha = key.but(alpha=alpha)
        blocks += [_rules(findings, at_alpha), _hospitals(findings, at_alpha, alpha != alphas[0])]
    return Section("guarantee", "Does the guarantee hold at every hospital?", answers, blocks)


def _answer(findings: Findings, key: Key) -> str:
    own = hospitals_by_standing(findings, key)
    holds, refers = own[Standing.HOLDS], own[Standing.REFERS_ALL]
    below = own[Standing.FAILS] + own[Standing.SHORT]
    total, goal = len(holds) + len(refers) + len(below), target(key.alpha or 0)
    if below:
        verdict = f"No: under their own thresholds, coverage is below {goal} at {names(below)}"
        if findings.has_test_patients:
            verdict += ", which on a fixed set of test patients can be chance"
    elif not holds:
        verdict, refers = "Nothing is shown: under their own thresholds, none reports a case", []
    else:
        where = "every hospital" if not refers else f"{len(holds)} of {counted(total, 'hospital')}"
        verdict = (
            f"{'Where cases are reported' if refers else 'Yes'}: under their own thresholds, "
            f"coverage reaches {goal} at {where}, within Monte Carlo error"
        )
    sentences = [f"At α = {key.alpha:g}. {verdict}."]
    if refers:
        sentences.append(f"Every patient is referred at {names(refers)}.")
    sentences.append(f"In all, {phrase(findings, key, metric='referred')} are referred.")
    return " ".join([*sentences, *_shared_failures(findings, key)])


def _shared_failures(findings: Findings, key: Key) -> Iterator[str]:
    described = {"pooled": "A pooled threshold", "averaged": "An averaged threshold"}
    for rule in SHARED:
        shared = key.but(rule=rule, metric="coverage")
        found = hospitals_by_standing(findings, shared)
        fails = [f"{s} ({cell(findings, shared, hospital=s).text})" for s in found[Standing.FAILS]]
        subject = described.get(rule, "The federation’s threshold")
        if fails:
            yield f"{subject} fails at {names(fails)}."
        elif short := found[Standing.SHORT]:
            yield f"{subject} is short at {names(short)}, which could be chance."
        elif found[Standing.HOLDS]:
            yield f"{subject} fails nowhere."
        elif found[Standing.REFERS_ALL]:
            yield f"{subject} refers everyone."


def coverage_cell(findings: Findings, key: Key) -> Cell:
    """With what it costs in referrals, so that referring everyone never passes for coverage."""
    verdict, shown = standing(findings, key), cell(findings, key, metric="coverage")
    if verdict is Standing.UNKNOWN:
        return shown
    if verdict is Standing.REFERS_ALL:
        return _REFERS_ALL
    notes = [] if verdict is Standing.HOLDS else [str(verdict)]
    notes.append(f"{cell(findings, key, metric='referred').text} referred")
    if (share := findings.get(key, metric="guaranteed")) and share.value < 0.995:
        notes.append(f"no guarantee for {1 - share.value:.0%}")
    return Cell(shown.text, shown.interval, ", ".join(notes), alarming=verdict is Standing.FAILS)


def _compared(findings: Findings, key: Key) -> list[str]:
    return [rule for rule in RULES if findings.get(key, rule=rule, metric="referred")]


def _rules(findings: Findings, key: Key) -> Table:
    rows: list[list[Cell | str]] = []
    for rule in _compared(findings, key):
        found = hospitals_by_standing(findings, key.but(rule=rule))
        counts = (
            len(found[kind]) for kind in (Standing.FAILS, Standing.SHORT, Standing.REFERS_ALL)
        )
        outcomes = [cell(findings, key, rule=rule, metric=metric) for metric in _OUTCOMES]
        if standing(findings, key.but(rule=rule)) is Standing.REFERS_ALL:
            outcomes[:2] = _REFERS_ALL, _REFERS_ALL
        rows.append([RULES[rule], *outcomes, " / ".join(map(str, counts))])
    columns = ["", *wording.titles(_OUTCOMES), "Hospitals that fail / are short / refer all"]
    return Table(f"Thresholds at α = {key.alpha:g}, all patients", columns, rows)


def _hospitals(findings: Findings, key: Key, folded: bool) -> Table:
    rules, rows = _compared(findings, key), []
    for site in findings.plan.hospitals:
        own = findings.get(key, metric="coverage", hospital=site)
        error = own.monte_carlo_error if own else None
        row: list[Cell | str] = [site]
        row += [coverage_cell(findings, key.but(rule=rule, hospital=site)) for rule in rules]
        row.insert(2, "–" if error is None else f"{100 * error:.2f}")
        rows.append(row)
    columns = ["", *(RULES[rule] for rule in rules)]
    columns.insert(2, "Its Monte Carlo error, points")
    return Table(f"Coverage at each hospital, α = {key.alpha:g}", columns, rows, folded=folded)


def _plates(findings: Findings, alphas: list[float]) -> Iterator[Plate]:
    scopes = wording.scopes(findings)

    def panel(metric: str, alpha: float) -> Panel:
        series = {}
        for rule in (OWN, *SHARED):
            key = findings.reference.but(metric=metric, rule=rule, alpha=alpha)
            series[RULES[rule]] = [
                wording.mark(findings, at, hollow=standing(findings, at) is Standing.REFERS_ALL)
                for at in (key.but(hospital=site) for site in scopes)
            ]
        goal = 100 * (1 - alpha) if metric == "coverage" else None
        return Panel(f"{wording.axis(metric)}\nα = {alpha:g}", series, goal)

    captions = {
        "coverage": "Mean coverage under each threshold, with 95% intervals. The dashed line is "
        "the target. A hollow mark refers every patient, and a missing one had no guarantee.",
        "referred": "Patients referred under each threshold, with 95% intervals.",
    }
    for start in range(0, len(alphas), _PANELS):
        for metric, caption in captions.items():
            panels = [panel(metric, alpha) for alpha in alphas[start : start + _PANELS]]
            name = f"{metric}-{start // _PANELS + 1}" if start else metric
            yield Plate(name, caption, Forest(list(scopes.values()), panels))
