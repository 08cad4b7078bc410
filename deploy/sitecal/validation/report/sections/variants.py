"""Which part matters?"""

from collections.abc import Iterator

from sitecal.validation.analysis.findings import OWN, Findings, Key
from sitecal.validation.plan import Arm
from sitecal.validation.report import wording
from sitecal.validation.report.blocks import Block, Cell, Plate, Section, Table
from sitecal.validation.report.wording import cell, change_cell, direction, phrase
from sitecal.validation.runs import Condition
from sitecal_shared.charts.forest import Forest, Panel
from sitecal_shared.names import in_words

_CONFORMAL = ("referred", "reported_error")
_PAIRS = (wording.ACCURACIES, _CONFORMAL)  # either of two would mislead without the other
_CAUTION = (
    "Paired on the same patients and splits; percentages differ in points. “Better” and “worse” "
    "allow for the number of differences in this table. To choose settings, use the tuning "
    "patients’ figures in results.csv, and not these."
)


def variants(findings: Findings) -> Section | None:
    reference, *others = (variant.name for variant in findings.plan.variants)
    columns = _columns(findings)
    if not others or not columns:
        return None
    changes = {name: _paired(columns, name, reference) for name in others}
    among = len(others) * len(columns)
    levels: list[list[Cell | str]] = [
        [name, *(cell(findings, key, variant=name) for key in columns.values())]
        for name in (reference, *others)
    ]
    differences: list[list[Cell | str]] = [
        [name, *(change_cell(findings, key, among) for key in keys.values())]
        for name, keys in changes.items()
    ]
    note = f"Referrals and error among reported cases are at α = {findings.alphas[0]:g}."
    blocks: list[Block] = [
        Table("Each variant", ["", *columns], levels, note),
        Table(f"Each variant minus {reference}", ["", *columns], differences, _CAUTION),
        *_plates(findings, changes),
    ]
    answers = [_summary(findings, changes, among)]
    answers += [f"{name}: {_effects(findings, keys, among)}." for name, keys in changes.items()]
    return Section("variants", "Which part matters?", answers, blocks)


def _columns(findings: Findings) -> dict[str, Key]:
    key = findings.reference
    keys = [key.but(metric=metric) for metric in (*wording.ACCURACIES, "auroc", "ece")]
    keys += [key.but(metric=m, rule=OWN, alpha=findings.alphas[0]) for m in _CONFORMAL]
    columns = {wording.METRICS[key.metric].name: key for key in keys}
    new = key.but(arm=Arm.LEFT_OUT, condition=Condition.ADAPTED)
    for metric in wording.ACCURACIES:
        columns[f"{wording.METRICS[metric].name} at a new hospital"] = new.but(metric=metric)
    return {title: key for title, key in columns.items() if findings.get(key)}


def _paired(columns: dict[str, Key], name: str, reference: str) -> dict[str, Key]:
    return {title: key.but(variant=name, minus=reference) for title, key in columns.items()}


def _summary(findings: Findings, changes: dict[str, dict[str, Key]], among: int) -> str:
    signs = {
        name: frozenset(direction(findings, key, among) for key in keys.values()) - {0}
        for name, keys in changes.items()
    }
    kinds = {
        "Better on some measure and worse on none": {1},
        "Worse on some measure and better on none": {-1},
        "Better on some measures and worse on others": {1, -1},
        "No clear difference": set(),
    }
    found = {title: [n for n in signs if signs[n] == kind] for title, kind in kinds.items()}
    listed = [f"{title}: {in_words(members)}." for title, members in found.items() if members]
    return f"Each variant is compared with {findings.reference.variant}. {' '.join(listed)}"


def _effects(findings: Findings, keys: dict[str, Key], among: int) -> str:
    clear = {key for key in keys.values() if direction(findings, key, among)}
    partners = {key.but(metric=m) for key in clear for p in _PAIRS if key.metric in p for m in p}
    effects = [
        f"{wording.lower(key.metric)}{' at a new hospital' if key.condition else ''} "
        f"{phrase(findings, key)}{'' if key in clear else ', which could be chance'}"
        for key in keys.values()
        if key in clear | partners
    ]
    return "; ".join(effects) or "no difference that could not be chance"


def _plates(findings: Findings, changes: dict[str, dict[str, Key]]) -> Iterator[Plate]:
    first = next(iter(changes.values()))
    for name, condition, where in (
        ("variants", "", "on held-out patients"),
        ("variants-at-a-new-hospital", Condition.ADAPTED, "left out and adapted without labels"),
    ):
        panels = [
            Panel(
                wording.axis(key.metric, change=True),
                {"": [wording.mark(findings, keys[title]) for keys in changes.values()]},
                0,
            )
            for title, key in first.items()
            if key.condition == condition and key.metric not in ("auroc", "reported_error")
        ]
        if any(mark for panel in panels for mark in panel.series[""]):
            caption = f"Each variant minus {findings.reference.variant}, paired, {where}."
            yield Plate(name, caption, Forest(list(changes), panels))
