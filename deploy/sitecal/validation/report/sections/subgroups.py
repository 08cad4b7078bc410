"""Is every class, and every group of patients, served alike?"""

from collections.abc import Iterator

from sitecal.validation.analysis.classification import TAKEN_FOR, TRUE_CLASS
from sitecal.validation.analysis.findings import OWN, QUESTIONS, Findings, Key
from sitecal.validation.analysis.subgroups import OTHERS, group_factor
from sitecal.validation.report import wording
from sitecal.validation.report.blocks import Block, Cell, Plate, Section, Table
from sitecal.validation.report.wording import cell, phrase
from sitecal_shared.charts.forest import Forest, Panel
from sitecal_shared.metrics.fairness import MIN_LEVEL
from sitecal_shared.metrics.rates import MIN_PATIENTS
from sitecal_shared.names import FEW, in_words
from sitecal_shared.report.weak_spots import NAMED
from sitecal_shared.report.wording import counted, target

_BY_CLASS = ("auroc", "sensitivity", "specificity", "sensitivity_at_90_specificity", "ppv", "npv")
_CONFUSIONS = 10  # in the table
_MEASURES = ("accuracy", "coverage", "set_size")


def classes(findings: Findings) -> Section | None:
    key, alpha = findings.reference.but(factor="class"), findings.alphas[0]
    columns = [key.but(metric=metric) for metric in _BY_CLASS]
    columns.append(coverage := key.but(metric="coverage", rule=OWN, alpha=alpha))
    found = {
        name: figure
        for name in findings.plan.variants[0].study.classes
        if (figure := findings.get(key, metric="sensitivity", level=name))
    }
    if not found:
        return None
    ranked = dict(sorted(found.items(), key=lambda item: item[1].value))
    many = len(found) > FEW
    found = ranked if many else found
    # In a long tail, a class of one or two patients would always be the weakest.
    judged = [name for name, own in ranked.items() if many and (own.patients or 0) >= MIN_PATIENTS]
    weakest, *next_weakest = judged or ranked
    subject = "Sensitivity"
    if 0 < len(judged) < len(ranked):
        subject = f"Among the {len(judged)} classes of {MIN_PATIENTS} patients or more, sensitivity"
    covered = {name: findings.get(coverage, level=name) for name in found}
    among = len(found) / 2  # only a shortfall is looked for
    below = [name for name, own in covered.items() if own and own.is_below(1 - alpha, among)]
    answer = (
        f"{subject} is lowest for {weakest}, at "
        f"{phrase(findings, key, metric='sensitivity', level=weakest)}."
    )
    if many and next_weakest:
        lows = (cell(findings, key, metric="sensitivity", level=name) for name in next_weakest)
        listed = [f"{name} ({low.text})" for name, low in zip(next_weakest[:2], lows, strict=False)]
        answer += f" Next: {in_words(listed)}."
    if below:
        answer += (
            f" At α = {alpha:g}, coverage is clearly below {target(alpha)} for {in_words(below)}."
        )
    elif any(covered.values()):
        answer += f" At α = {alpha:g}, no class’s coverage is clearly below {target(alpha)}."
    rows: list[list[Cell | str]] = [
        [name, f"{figure.patients:,}", *(cell(findings, at, level=name) for at in columns)]
        for name, figure in found.items()
    ]
    titles = ["", "Patients", *wording.titles([at.metric for at in columns])]
    panels = [
        Panel(
            wording.axis(at.metric),
            {"": [wording.mark(findings, at.but(level=name)) for name in found]},
            100 * (1 - alpha) if at is coverage else None,
        )
        for at in (*columns[:2], coverage)
    ]
    caption = (
        f"Each class against the rest{', by sensitivity' * many}. Coverage is at α = {alpha:g}."
    )
    chart = Forest([*found], panels, [figure.patients or 0 for figure in found.values()])
    blocks: list[Block] = [Table("Each class", titles, rows), Plate("classes", caption, chart)]
    if len(findings.plan.study.classes) > 2 and (confused := _confusions(findings)):
        named = (f"{pair} ({counted(n, 'patient')})" for pair, n, _ in confused[:NAMED])
        answer += f" Most often confused: {'; '.join(named)}."
        rows = [[pair, f"{n:,}", share] for pair, n, share in confused]
        note = (
            "By the most probable class. Patients are those so mistaken in any repeat, and the "
            "share is over all repeats. results.csv has every pair."
        )
        titles = ["", "Patients", *wording.titles([TAKEN_FOR])]
        blocks.insert(0, Table("Most often confused", titles, rows, note))
    return Section("classes", "Which classes are hard?", [answer], blocks)


def _confusions(findings: Findings) -> list[tuple[str, int, Cell]]:
    """The commonest first."""
    pairs = [(key, found) for key, found in findings.figures.items() if key.metric == TAKEN_FOR]
    pairs.sort(key=lambda pair: (pair[1].patients, pair[1].value), reverse=True)
    return [
        (
            f"{key.factor.removeprefix(TRUE_CLASS)}, taken for {key.level}",
            found.patients or 0,
            cell(findings, key),
        )
        for key, found in pairs[:_CONFUSIONS]
    ]


def groups(findings: Findings) -> Section | None:
    study = findings.plan.variants[0].study
    if not study.groups or not findings.get(findings.reference, metric="accuracy"):
        return None
    blocks: list[Block] = []
    for group in study.groups:
        keys = _keys(findings, findings.reference.but(factor=group_factor(group)))
        rows: list[list[Cell | str]] = [
            [level, f"{found.patients:,}", *(cell(findings, key, level=level) for key in keys)]
            for level in (*study.levels(group), OTHERS)
            if (found := findings.get(keys[0], level=level))
        ]
        for variant in findings.plan.variants:
            gaps = (cell(findings, _gap(key), variant=variant.name) for key in keys)
            rows.append([f"Gap: {variant.name}", "", *gaps])
        blocks.append(Table(group, ["", "Patients", *wording.titles(_MEASURES)], rows))
    blocks.append(
        f"A gap is the highest level minus the lowest; coverage and set size are at α = "
        f"{findings.alphas[0]:g}. Levels under {MIN_LEVEL} patients are merged, and left out if "
        f"they still have under {MIN_PATIENTS}. A gap that could be chance does not show fairness."
    )
    answer = " ".join(_gaps(findings, list(study.groups)))
    if findings.plan.design.shuffle_labels:
        answer += (
            " A set’s size follows from its slide and its site’s thresholds, so shuffling labels "
            "does not remove gaps in it."
        )
    return Section("groups", "Are groups of patients served alike?", [answer], blocks)


def _keys(findings: Findings, key: Key) -> list[Key]:
    conformal = key.but(rule=OWN, alpha=findings.alphas[0])
    return [(key if m == "accuracy" else conformal).but(metric=m) for m in _MEASURES]


def _gap(key: Key) -> Key:
    return key.but(metric=f"{key.metric}_gap")


def _gaps(findings: Findings, groups: list[str]) -> Iterator[str]:
    among = max(len(groups) * len(_MEASURES), QUESTIONS)
    for group in groups:
        keys = map(_gap, _keys(findings, findings.reference.but(factor=group_factor(group))))
        gaps = {key: found for key in keys if (found := findings.get(key))}
        seen = [
            f"the {wording.lower(key.metric)} is {phrase(findings, key)}, with {found.detail}"
            + ("" if found.is_above(0, among) else ", which among so many gaps could be chance")
            for key, found in gaps.items()
            if found.is_above(0, among=1)
        ]
        if not gaps:
            yield f"By {group}, too few patients to say."
        elif seen:
            yield f"By {group}, {'; '.join(seen)}."
        else:
            first = next(iter(gaps))
            size = f"the {wording.lower(first.metric)} is {phrase(findings, first)}"
            yield f"By {group}, {size}, and every gap could be chance."
