"""What happens at a new hospital?"""

from collections.abc import Iterator
from functools import partial

from sitecal.validation.analysis.findings import OWN, Findings, Key, Scope
from sitecal.validation.plan import Arm
from sitecal.validation.report import wording
from sitecal.validation.report.blocks import Block, Cell, Plate, Section, Table
from sitecal.validation.report.sections.guarantee import coverage_cell, lowest_first, own_thresholds
from sitecal.validation.report.standing import Standing, hospitals_by_standing
from sitecal.validation.report.wording import cell, change_cell, phrase
from sitecal.validation.runs import Condition
from sitecal_shared.charts.curves import CurvePanel, Curves
from sitecal_shared.charts.forest import Mark, Panel
from sitecal_shared.names import in_words

_METRICS = wording.ACCURACIES
_BORROWED = ("pooled", "shared")


def newcomers(findings: Findings) -> Section | None:
    plain = {
        variant.name: Key(variant.name, "accuracy", Arm.LEFT_OUT, condition=Condition.UNADAPTED)
        for variant in findings.plan.variants
    }
    keys = [key for key in plain.values() if findings.get(key)]
    if not keys:
        return None
    key = keys[0]
    blocks: list[Block] = [_changes(findings, keys)]
    if changes := _changes_of(findings, key):
        blocks.append(_plate(findings, key, changes))
    blocks += [_hospitals(findings, key.but(metric=metric)) for metric in _METRICS]
    blocks += _calibration(findings, key)
    adapting = list(_adapting(findings, key))
    answers = [" ".join(adapting[:2]), *adapting[2:], *_calibrating(findings, key)]
    return Section("newcomers", "What happens at a new hospital?", answers, blocks)


def _changes_of(findings: Findings, plain: Key) -> dict[str, Key]:
    labels = findings.plan.design.left_out_labelled
    titles = {
        Condition.ADAPTED: "No labels",
        Condition.UNGUARDED: "No labels, no guard",
        Condition.LABELLED: f"{labels} labels",
        Condition.LABELLED_UNGUARDED: f"{labels} labels, no guard",
    }
    keys = {t: plain.but(condition=c, minus=Condition.UNADAPTED) for c, t in titles.items()}
    return {title: key for title, key in keys.items() if findings.get(key)}


def _adapting(findings: Findings, plain: Key) -> Iterator[str]:
    def means(key: Key) -> str:
        found = (key.but(metric=metric, scope=Scope.MEAN) for metric in _METRICS)
        return in_words([f"{wording.lower(at.metric)} {phrase(findings, at)}" for at in found])

    member = Key(plain.variant, "accuracy", scope=Scope.MEAN)
    yield (
        f"Left out of training and unadapted, hospitals average {means(plain)}"
        + (f"; as members, {means(member)}." if findings.get(member) else ".")
    )
    labels = findings.plan.design.left_out_labelled
    for condition, subject in {
        Condition.ADAPTED: "Adapting without labels",
        Condition.UNGUARDED: "Without the guard, adapting",
        Condition.LABELLED: f"With {labels} labels and the guard, adapting",
    }.items():
        change = plain.but(condition=condition, minus=Condition.UNADAPTED)
        mean = change.but(scope=Scope.MEAN)
        if not findings.get(mean):
            continue
        applied = findings.get(mean, metric="adaptation_applied", minus="")
        if applied and applied.value == 0:
            yield f"{subject} changes nothing: no adapter was applied."
            continue
        worst = {m: cell(findings, change, metric=m, scope=Scope.WORST) for m in _METRICS}
        effects = [
            f"{wording.effect(findings, mean.but(metric=metric), ' on average')}, and by "
            f"{shown.text} at worst ({shown.note})"
            for metric, shown in worst.items()
        ]
        yield f"{subject} changes {'. It changes '.join(effects)}."


def _sizes(findings: Findings, plain: Key) -> dict[int, Key]:
    key = plain.but(metric="referred", rule=OWN, alpha=findings.alphas[0])
    sizes = sorted(findings.plan.design.left_out_calibration)
    keys = {size: key.but(calibration_patients=size) for size in sizes}
    return {size: key for size, key in keys.items() if findings.get(key)}


def _calibrating(findings: Findings, plain: Key) -> Iterator[str]:
    alpha = findings.alphas[0]
    borrowed = plain.but(metric="coverage", rule="pooled", alpha=alpha, calibration_patients=0)
    if findings.get(borrowed):
        failing = hospitals_by_standing(findings, borrowed)[Standing.FAILS]
        fails = lowest_first(findings, borrowed, failing)
        yield (
            f"At α = {alpha:g}, the other hospitals’ pooled threshold covers "
            f"{phrase(findings, borrowed)} of new hospitals’ patients, and clearly fails at "
            f"{in_words(fails) or 'none of them'}."
        )
    for number, (size, key) in enumerate(_sizes(findings, plain).items()):
        verdict, *who, referred = own_thresholds(findings, key)
        # The table names those who refer everyone at the larger sizes.
        said = " ".join([verdict, *([] if number else who), referred])
        yield f"Do {size} calibration patients of its own give a guarantee? {said}"


def _changes(findings: Findings, plains: list[Key]) -> Table:
    rows: list[list[Cell | str]] = []
    cells = [(metric, scope) for metric in _METRICS for scope in Scope]
    among = dict.fromkeys(Scope, len(plains)) | {Scope.WORST: len(findings.plan.hospitals)}
    for plain in plains:
        prefix = f"{plain.variant}: " if len(plains) > 1 else ""
        levels = (cell(findings, plain, metric=metric, scope=scope) for metric, scope in cells)
        rows.append([f"{prefix}Unadapted", *levels, ""])
        for title, key in _changes_of(findings, plain).items():
            changes = (
                change_cell(findings, key.but(metric=m, scope=scope), among[scope])
                for m, scope in cells
            )
            applied = cell(findings, key, metric="adaptation_applied", scope=Scope.MEAN, minus="")
            rows.append([prefix + title, *changes, applied])
    columns = [f"{wording.METRICS[metric].name}: {scope}" for metric, scope in cells]
    note = "Changes are in points, from the unadapted model on the same patients."
    return Table("Adapting at a new hospital", ["", *columns, "Guard applied it"], rows, note)


def _hospitals(findings: Findings, plain: Key) -> Table:
    changes, among = _changes_of(findings, plain), len(findings.plan.hospitals)
    # The members' total counts every site, so it compares only if each was left out.
    comparable = all(findings.get(plain, hospital=site) for site in findings.plan.sites)

    def cells(site: str) -> Iterator[Cell]:
        member = Key(plain.variant, plain.metric, hospital=site)
        yield cell(findings, member) if site or comparable else Cell("–")
        yield cell(findings, plain, hospital=site)
        for key in changes.values():
            yield change_cell(findings, key.but(hospital=site), among if site else 1)

    title = f"{wording.METRICS[plain.metric].name} at each hospital, and its change in points"
    columns = ["As a member", "Left out, unadapted", *changes]
    note = "Patients are those measured when left out. A member is measured on those it holds out."
    if not comparable:
        note += " Members have no total here, since it would count sites that were not left out."
    return wording.hospital_table(findings, plain, title, columns, cells, note=note)


def _plate(findings: Findings, plain: Key, changes: dict[str, Key]) -> Plate:
    scopes = wording.scopes(findings)

    def panel(metric: str) -> Panel:
        series = {
            title: [wording.mark(findings, key.but(metric=metric, hospital=s)) for s in scopes]
            for title, key in changes.items()
        }
        return Panel(wording.axis(metric, change=True), series, 0)

    caption = (
        f"What adapting changes at each left-out hospital ({plain.variant}). Patients whose labels "
        "it used are not measured."
    )
    chart = wording.hospital_forest(findings, plain, list(map(panel, _METRICS)))
    return Plate("adaptation", caption, chart)


def _calibration(findings: Findings, plain: Key) -> Iterator[Block]:
    sizes, first = _sizes(findings, plain), findings.alphas[0]

    def curve(metric: str, site: str) -> dict[float, Mark]:
        marks = {
            n: wording.mark(findings, k.but(metric=metric, hospital=site)) for n, k in sizes.items()
        }
        return {size: mark for size, mark in marks.items() if mark}

    if sizes:
        panels = [
            CurvePanel(
                wording.axis(metric),
                {wording.ALL_PATIENTS: curve(metric, "")},
                [curve(metric, site) for site in findings.plan.hospitals],
                goal,
            )
            for metric, goal in (("coverage", 100 * (1 - first)), ("referred", None))
        ]
        caption = (
            f"A new hospital calibrating the unadapted model at α = {first:g}. Each grey line is a "
            "hospital. The blue line pools those with enough patients."
        )
        chart = Curves("Calibration patients at the hospital", panels, doubling=True)
        yield Plate("new-hospital-calibration", caption, chart)
    keys = {
        f"{wording.RULES[rule]}, from the others": plain.but(rule=rule, calibration_patients=0)
        for rule in _BORROWED
    } | {f"Own, from {size}": key for size, key in sizes.items()}

    def cells(alpha: float, site: str) -> list[Cell]:
        return [coverage_cell(findings, k.but(alpha=alpha, hospital=site)) for k in keys.values()]

    for alpha in findings.alphas:
        title, row = f"Coverage at a new hospital, α = {alpha:g}", partial(cells, alpha)
        yield wording.hospital_table(findings, plain, title, keys, row, folded=alpha != first)
