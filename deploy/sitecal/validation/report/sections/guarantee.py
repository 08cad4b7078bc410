"""Does the guarantee hold at every hospital?"""

from collections.abc import Iterator

from sitecal.validation.analysis.coverage import CALIBRATING
from sitecal.validation.analysis.findings import OWN, Findings, Key
from sitecal.validation.plan import Arm
from sitecal.validation.report import wording
from sitecal.validation.report.blocks import Block, Cell, Plate, Section, Table
from sitecal.validation.report.standing import (
    STANDARD_ERRORS,
    Standing,
    hospitals_by_standing,
    patients_needed,
    standing,
)
from sitecal.validation.report.wording import RULES, cell, phrase
from sitecal_shared.charts.forest import Panel
from sitecal_shared.names import in_words
from sitecal_shared.report.wording import target

SHARED = ("pooled", "averaged", "shared")
_OUTCOMES = ("coverage", "worst_class_coverage", "set_size", "referred", "reported_error")
_PANELS = 3
_REFERS_ALL = Cell("Refers all")
LEGEND = (
    "Coverage counts patients who passed the domain check, in splits that gave a guarantee. "
    f"“Short” is below the target by more than {STANDARD_ERRORS} Monte Carlo errors; “fails” is so "
    "far below that the whole interval is, even when widened for the number of hospitals. A "
    "hospital that refers all its patients has shown nothing."
)
_BY_CONSTRUCTION = (
    "Over random splits, a site’s own threshold reaches its target whatever the model, so that "
    "checks the arithmetic and says nothing of future patients. The finding is what it costs: "
    "how many are referred."
)


def guarantee(findings: Findings) -> Section | None:
    key = findings.reference.but(rule=OWN)
    alphas = [a for a in findings.alphas if findings.get(key, metric="referred", alpha=a)]
    if not alphas:
        return None
    answers = [_answer(findings, key.but(alpha=alpha)) for alpha in alphas]
    if not findings.has_test_patients:
        answers.insert(1, _BY_CONSTRUCTION)
    blocks: list[Block] = [*_plates(findings, alphas), LEGEND]
    for alpha in alphas:
        at_alpha = key.but(alpha=alpha)
        blocks += [_rules(findings, at_alpha), _hospitals(findings, at_alpha, alpha != alphas[0])]
    where = " at every hospital" if len(findings.plan.hospitals) > 1 else ""
    return Section("guarantee", f"Does the guarantee hold{where}?", answers, blocks)


def _answer(findings: Findings, key: Key) -> str:
    sentences = [f"At α = {key.alpha:g}.", *own_thresholds(findings, key)]
    if len(findings.plan.sites) > 1:
        sentences += _shared_failures(findings, key)
    return " ".join(sentences)


def own_thresholds(findings: Findings, key: Key) -> Iterator[str]:
    own = hospitals_by_standing(findings, key)
    holds, refers = own[Standing.HOLDS], own[Standing.REFERS_ALL]
    goal = target(key.alpha or 0)
    if below := own[Standing.FAILS] + own[Standing.SHORT]:
        chance = ", which on a fixed set of test patients can be chance"
        yield (
            f"No: under sites’ own thresholds, coverage is below {goal} at {in_words(below)}"
            f"{chance * findings.has_test_patients}."
        )
    elif holds:
        where = f", at {holds[0]}" * (len(findings.plan.sites) > 1)
        if len(holds) > 1:
            where = f", at each of the {len(holds)} hospitals{' that report any' * bool(refers)}"
        random = key.arm == Arm.LEFT_OUT or not findings.has_test_patients
        yield (
            f"Yes{', wherever cases are reported' * bool(refers)}"
            f"{', as random splits ensure by construction' * random}: under sites’ own thresholds, "
            f"coverage reaches {goal}, within Monte Carlo error{where}."
        )
    else:
        yield "Nothing is shown: under sites’ own thresholds, hardly a case is reported."
    yield from _why_all_are_referred(findings, key, refers)
    yield f"In all, {phrase(findings, key, metric='referred')} are referred."


def _why_all_are_referred(findings: Findings, key: Key, sites: list[str]) -> Iterator[str]:
    needed, sizes = patients_needed(findings, key), {}
    for site in sites:
        own = findings.get(findings.reference, metric=CALIBRATING, hospital=site)
        size = key.calibration_patients or (own.value if own else 0)
        # Just above the number needed, the domain check leaves too few in most splits.
        guaranteed = findings.get(key, metric="guaranteed", hospital=site)
        if size < needed or (size < 1.5 * needed and guaranteed and guaranteed.value < 0.5):
            sizes[site] = round(size)
    if sizes:
        has = " to ".join(map(str, sorted({min(sizes.values()), max(sizes.values())})))
        yield (
            f"For want of calibration patients, all cases are referred at "
            f"{in_words(list(sizes), most=3)}, which is no failure of coverage: a hospital needs "
            f"{needed} who pass the domain check, and calibrates here on {has}."
        )
    if others := [site for site in sites if site not in sizes]:
        where = in_words(others)
        yield f"All or nearly all cases are referred at {where}, so coverage shows nothing."


def _shared_failures(findings: Findings, key: Key) -> Iterator[str]:
    described = {"pooled": "A pooled threshold", "averaged": "An averaged threshold"}
    for rule in SHARED:
        shared = key.but(rule=rule, metric="coverage")
        found = hospitals_by_standing(findings, shared)
        fails, short = (
            lowest_first(findings, shared, found[kind]) for kind in (Standing.FAILS, Standing.SHORT)
        )
        subject = described.get(rule, "The federation’s threshold")
        if fails:
            yield f"{subject} fails at {in_words(fails)}."
        elif short:
            yield f"{subject} is short at {in_words(short)}, which could be chance."
        elif found[Standing.HOLDS]:
            yield f"{subject} fails nowhere."
        elif found[Standing.REFERS_ALL]:
            yield f"{subject} refers everyone."


def lowest_first(findings: Findings, key: Key, sites: list[str]) -> list[str]:
    """Each with its figure. A sentence may name only the first few."""
    keys = sorted(
        (key.but(hospital=site) for site in sites), key=lambda k: findings.figures[k].value
    )
    return [f"{at.hospital} ({cell(findings, at).text})" for at in keys]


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
    rules = _compared(findings, key)

    def cells(site: str) -> list[Cell | str]:
        own = findings.get(key, metric="coverage", hospital=site)
        error = own.monte_carlo_error if own else None
        first, *rest = (coverage_cell(findings, key.but(rule=r, hospital=site)) for r in rules)
        return [first, "–" if error is None else f"{100 * error:.2f}", *rest]

    columns = [RULES[rule] for rule in rules]
    columns.insert(1, "Its Monte Carlo error, points")
    title = f"Coverage at each hospital, α = {key.alpha:g}"
    return wording.hospital_table(findings, key, title, columns, cells, folded=folded)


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
        "coverage": "Mean coverage under each threshold. The dashed line is the target. A hollow "
        "mark refers all or nearly all patients, and a missing one had no guarantee.",
        "referred": "Patients referred under each threshold.",
    }
    for start in range(0, len(alphas), _PANELS):
        for metric, caption in captions.items():
            panels = [panel(metric, alpha) for alpha in alphas[start : start + _PANELS]]
            name = f"{metric}-{start // _PANELS + 1}" if start else metric
            yield Plate(
                name, caption, wording.hospital_forest(findings, findings.reference, panels)
            )
