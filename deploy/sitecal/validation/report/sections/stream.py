"""Does adapting settle, and do predictions depend on style?"""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from sitecal.validation.analysis.findings import Findings, Key, Scope
from sitecal.validation.analysis.stream import BALANCED, FALL, FALL_FROM_REFERENCE, STEADINESS
from sitecal.validation.plan import Arm
from sitecal.validation.report import wording
from sitecal.validation.report.blocks import Block, Cell, Plate, Section, Table
from sitecal.validation.report.wording import cell, change_cell, phrase
from sitecal.validation.runs import BATCH, EMBEDDING, VARIANCE, Condition, RunKey, load_run
from sitecal_client.adaptation.layout import FEWEST_TO_LAY_OUT, umap_layout
from sitecal_shared.charts.curves import CurvePanel, Curves
from sitecal_shared.charts.layout import Layouts
from sitecal_shared.charts.svg import LINES
from sitecal_shared.metrics import stream as streams

_GUARDS = {Condition.ADAPTED: "with the guard", Condition.UNGUARDED: "without the guard"}


def stream(findings: Findings) -> Section | None:
    keys = [
        Key(variant.name, "stream_accuracy", Arm.LEFT_OUT, condition=Condition.ADAPTED)
        for variant in findings.plan.variants
    ]
    if not (keys := [key for key in keys if findings.get(key)]):
        return None
    blocks: list[Block] = [_settling(findings, keys), _curves(findings, keys)]
    blocks += _layouts(findings, keys[0].variant)
    answers = [_answer(findings, key) for key in keys]
    return Section("stream", "Does adapting settle over a stream?", answers, blocks)


def _answer(findings: Findings, key: Key) -> str:
    change, free = key.but(minus=Condition.UNADAPTED), key.but(condition=Condition.UNGUARDED)
    guarded, unguarded = (
        " and ".join(
            f"{wording.lower(metric)} by {phrase(findings, change, metric=metric, condition=guard)}"
            for metric in (BALANCED, key.metric)
        )
        for guard in _GUARDS
    )
    answer = (
        f"Adapting {wording.model_name(findings, key.variant)} after every {streams.BATCH} "
        f"patients changes the next ones’ {guarded}; or, without the guard, {unguarded}."
    )
    settles = free.but(metric="batches_to_settle", scope=Scope.MEAN)
    if not findings.get(settles):
        return answer
    return (
        f"{answer} Unguarded, it settles after {phrase(findings, settles)} batches on average, "
        f"and its accuracy swings by {phrase(findings, settles, metric='stream_swing')}."
    )


def _accuracies(findings: Findings, key: Key) -> Iterator[Cell]:
    for at in (key.but(metric=BALANCED), key):
        yield cell(findings, at)
        yield change_cell(findings, at.but(minus=Condition.UNADAPTED))


def _settling(findings: Findings, keys: list[Key]) -> Table:
    rows: list[list[Cell | str]] = [
        [
            f"{key.variant}, {guard}",
            *_accuracies(findings, key.but(condition=condition)),
            cell(findings, key, condition=condition, metric="stream_entropy"),
            *(
                cell(findings, key, condition=condition, metric=metric, scope=Scope.MEAN)
                for metric in STEADINESS
            ),
        ]
        for key in keys
        for condition, guard in _GUARDS.items()
    ]
    note = (
        f"Up to {streams.MOST_BATCHES} batches at each left-out hospital, without labels; the "
        "first, which meets no adapter, is not counted. The last two columns try each update on "
        "the whole stream, and are means of hospitals. It has settled once its accuracy stays "
        f"within {100 * streams.SETTLED_WITHIN:g} points of the last update's, so a figure near "
        f"{streams.MOST_BATCHES - 1} means that it had not. The swing is that accuracy's standard "
        "deviation between updates."
    )
    columns = ["", "Balanced accuracy", "Change in points", "Accuracy", "Change in points"]
    columns += wording.titles(("stream_entropy", *STEADINESS))
    return Table("Each batch, predicted before the adapter has seen it", columns, rows, note)


def _curves(findings: Findings, keys: list[Key]) -> Plate:
    levels = {float(batch): str(batch) for batch in range(1, streams.MOST_BATCHES + 1)}
    keys = [key.but(factor=BATCH) for key in keys[: len(LINES) - 1]]

    def panel(metric: str, condition: Condition) -> CurvePanel:
        lines = {key.variant: key.but(condition=condition) for key in keys}
        lines["Unadapted"] = keys[0].but(condition=Condition.UNADAPTED)
        curves = {
            n: wording.curve(findings, k.but(metric=metric), levels) for n, k in lines.items()
        }
        return CurvePanel(f"{wording.axis(metric)}\n{_GUARDS[condition]}", curves)

    panels = [panel(m, c) for c in _GUARDS for m in ("stream_accuracy", "stream_entropy")]
    caption = (
        "Left-out hospitals' batches in turn. Each has other patients, and "
        "small hospitals run out first, so read a curve against the unadapted one."
    )
    return Plate("stream", caption, Curves("Batch", panels))


def _layouts(findings: Findings, variant: str) -> Iterator[Block]:
    if not findings.plan.design.umap:
        yield "For a UMAP before and after adapting, run the study again with design.umap = true."
        return
    before, after = (
        _embedded(findings, variant, condition)
        for condition in (Condition.UNADAPTED, Condition.ADAPTED)
    )
    if len(after) < FEWEST_TO_LAY_OUT:
        return
    sides = {"Before adapting": before.loc[after.index], "After adapting": after}
    places = {title: umap_layout(np.stack(list(side[EMBEDDING]))) for title, side in sides.items()}
    classes = [findings.plan.study.classes[label] for label in after["label"]]
    groupings = {"Hospital": list(after.index.get_level_values("site")), "Class": classes}
    caption = (
        f"UMAP of patients' mean embeddings ({variant}, first repeat). Each hospital is adapted as "
        "when it was left out, if the guard agreed. Each point is a patient."
    )
    yield Plate("umap", caption, Layouts(places, groupings))


def _embedded(findings: Findings, variant: str, condition: Condition) -> pd.DataFrame:
    key = RunKey(variant=variant, repeat=0, arm=Arm.LEFT_OUT, condition=condition)
    keys = (key.model_copy(update={"left_out": site}) for site in findings.plan.hospitals)
    table = pd.concat(load_run(findings.out, findings.plan, key).patients for key in keys)
    columns = ["site", "patient", "label", EMBEDDING]
    return table.reindex(columns=columns).dropna().set_index(columns[:2])


def interventions(findings: Findings) -> Section | None:
    reference = findings.reference.variant
    places = {
        "at the hospitals that trained": {},
        "left out, unadapted": {"arm": Arm.LEFT_OUT, "condition": Condition.UNADAPTED},
        "left out, adapted": {"arm": Arm.LEFT_OUT, "condition": Condition.ADAPTED},
        "left out, adapted without the guard": {
            "arm": Arm.LEFT_OUT,
            "condition": Condition.UNGUARDED,
        },
    }
    keys = {
        (variant.name, place): key
        for variant in findings.plan.variants
        for place, where in places.items()
        if findings.get(key := Key(variant.name, VARIANCE).but(**where))
    }
    if not keys or not any(variant.study.needs_style for variant in findings.plan.variants):
        return None

    def fall(key: Key) -> Key:
        return key.but(metric=FALL if key.variant == reference else FALL_FROM_REFERENCE)

    rows: list[list[Cell | str]] = [
        [
            ", ".join(title),
            f"{_movement(findings, key):.1f}",
            cell(findings, key),
            cell(findings, fall(key)),
            *(cell(findings, key, metric=metric) for metric in wording.ACCURACIES),
        ]
        for title, key in keys.items()
    ]
    answers: dict[str, str] = {}
    for (name, place), key in keys.items():
        sentence = (
            "When a patient’s tiles are given other styles, the probabilities of "
            f"{wording.model_name(findings, name)} ({place}) move by about "
            f"{_movement(findings, key):.1f} percentage points"
        )
        if name != reference and (found := findings.get(fall(key))):
            change = wording.fall_or_rise(found, fall(key))
            sentence += f". Against “{reference}”, their variance shows {change}"
        # Unadapted, variants that differ only in adapting are the same model.
        if key.condition != Condition.UNADAPTED:
            answers.setdefault(key.variant, f"{sentence}.")
    note = (
        "A patient's tiles are given four other styles, and the variance of each probability is "
        "summed over the classes. Movement is the root of half that: each probability's standard "
        f"deviation, if only two classes trade. The fall in variance is from {reference}, which at "
        "a left-out hospital is unadapted. A model that ignored its input would not vary at all, "
        "so read it with accuracy."
    )
    columns = ["", "Movement, points", "Variance", "Fall", *wording.titles(wording.ACCURACIES)]
    table = Table("Under interventions", columns, rows, note)
    return Section("interventions", "Do predictions depend on style?", [*answers.values()], [table])


def _movement(findings: Findings, key: Key) -> float:
    return 100 * math.sqrt(findings.figures[key].value / 2)
