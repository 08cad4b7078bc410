"""Does federating help?"""

from collections.abc import Iterator

from sitecal.validation.analysis.curves import FALSE_POSITIVE_RATE, RATES
from sitecal.validation.analysis.findings import OWN, Findings, Key
from sitecal.validation.plan import Arm
from sitecal.validation.report import wording
from sitecal.validation.report.blocks import Block, Cell, Plate, Section, Table
from sitecal.validation.report.wording import ARMS, cell, change_cell, direction, phrase
from sitecal_shared.charts.curves import CurvePanel, Curves
from sitecal_shared.charts.forest import Mark, Panel
from sitecal_shared.names import in_words
from sitecal_shared.report.wording import counted

HEADLINE = (*wording.ACCURACIES, "auroc")
_ALL = (
    *("auroc", "auprc", "accuracy", "balanced_accuracy", "f1", "sensitivity", "specificity"),
    *("sensitivity_at_90_specificity", "ppv", "npv", "ece", "brier", "nll"),
)
_CONFORMAL = ("coverage", "set_size", "referred", "reported_error")


def training(findings: Findings) -> Section | None:
    key = findings.reference
    arms = [arm for arm in ARMS if findings.get(key, arm=arm, metric="accuracy")]
    if not arms:
        return None
    compared = [arm for arm in arms if findings.get(_gain(key, arm), metric="accuracy")]
    if not findings.is_federation:  # every way of training is then the same
        compared = [arm for arm in compared if arm is Arm.HOSPITAL_ONLY]
    blocks: list[Block] = [_overall(findings, arms), _plate(findings, arms), *_roc(findings, arms)]
    if compared:
        blocks.append(_differences(findings, compared))
    blocks += [_by_hospital(findings, arms, metric) for metric in HEADLINE]
    title = (
        "Does federating help?"
        if {Arm.ALONE, Arm.POOLED} & set(compared)
        else "How good is the model?"
    )
    return Section("training", title, list(_answers(findings, arms, compared)), blocks)


def _gain(key: Key, arm: Arm) -> Key:
    """The federated model's figure minus the arm's."""
    return key.but(minus=arm)


def _answers(findings: Findings, arms: list[Arm], compared: list[Arm]) -> Iterator[str]:
    key = findings.reference
    if Arm.ALONE in compared:
        yield _against_alone(findings, _gain(key, Arm.ALONE))
    scores = [
        f"{wording.lower(m)} {phrase(findings, key, arm=arms[0], metric=m)}" for m in HEADLINE
    ]
    if findings.is_federation or arms[0] is Arm.HOSPITAL_ONLY:
        yield f"{ARMS[arms[0]]} training gives {in_words(scores)}."
    else:
        yield (
            f"The model gives {in_words(scores)}. Only one site trained, so nothing was federated."
        )
    if Arm.ALONE in compared:
        yield " ".join(_where_it_helps(findings, _gain(key, Arm.ALONE)))
    if Arm.POOLED in compared:
        gains = (_gain(key, Arm.POOLED).but(metric=metric) for metric in wording.ACCURACIES)
        changes = "; and ".join(wording.effect(findings, gain) for gain in gains)
        yield f"Against training on pooled data, federating changes {changes}."
    if Arm.HOSPITAL_ONLY in compared:
        gain = _gain(key, Arm.HOSPITAL_ONLY).but(metric="auroc")
        beats = "" if direction(findings, gain) > 0 else ", so it has not been shown to know more"
        yield (
            "Knowing only the hospital, and no slide, gives an AUROC of "
            f"{phrase(findings, key, arm=Arm.HOSPITAL_ONLY, metric='auroc')}. "
            f"The trained model differs from that by {phrase(findings, gain)}{beats}."
        )


def _against_alone(findings: Findings, gain: Key) -> str:
    signs = {direction(findings, gain.but(metric=metric)) for metric in HEADLINE}
    if {1, -1} <= signs:
        verdict = "It depends on the metric."
    elif signs == {0}:
        verdict = (
            wording.unclear(findings, (gain.but(metric=m) for m in HEADLINE)).capitalize() + "."
        )
    elif -1 in signs:
        verdict = "No: it does harm."
    else:
        better = [m for m in HEADLINE if direction(findings, gain.but(metric=m)) > 0]
        verdict = (
            "Yes." if signs == {1} else f"Only in {in_words(list(map(wording.lower, better)))}."
        )
    changes = [f"{wording.lower(m)} by {phrase(findings, gain, metric=m)}" for m in HEADLINE]
    return f"{verdict} Against each site training alone, federating changes {in_words(changes)}."


def _where_it_helps(findings: Findings, gain: Key) -> Iterator[str]:
    hospitals = findings.plan.hospitals
    measured = [site for site in hospitals if findings.get(gain, metric="accuracy", hospital=site)]
    yield f"{counted(len(measured), 'hospital')} could train alone."
    for metric in wording.ACCURACIES:
        keys = {site: gain.but(metric=metric, hospital=site) for site in measured}
        signs = {site: direction(findings, key, len(hospitals)) for site, key in keys.items()}
        helps, harms = ([site for site in measured if signs[site] == sign] for sign in (1, -1))
        yield (
            f"{wording.METRICS[metric].name} is clearly higher federated at "
            f"{in_words(helps) or 'none'}, and clearly lower at {in_words(harms) or 'none'}."
        )


def _overall(findings: Findings, arms: list[Arm]) -> Table:
    key, alpha = findings.reference, findings.alphas[0]
    keys = {wording.METRICS[metric].name: key.but(metric=metric) for metric in _ALL} | {
        f"{wording.METRICS[metric].name} at α = {alpha:g}": key.but(
            metric=metric, rule=OWN, alpha=alpha
        )
        for metric in _CONFORMAL
    }
    rows: list[list[Cell | str]] = [
        [name, *(cell(findings, row, arm=arm) for arm in arms)] for name, row in keys.items()
    ]
    counts = [findings.figures[key.but(arm=arm, metric="accuracy")].patients for arm in arms]
    rows.append(["Different patients measured", *(f"{count:,}" for count in counts)])
    note = "Figures that exist for each class are averaged over the classes."
    return Table("All held-out patients", ["", *(ARMS[arm] for arm in arms)], rows, note)


def _differences(findings: Findings, arms: list[Arm]) -> Table:
    key, pairs = findings.reference, [(arm, m) for arm in arms[:2] for m in HEADLINE[1::-1]]
    among = len(findings.plan.hospitals)

    def cells(site: str) -> Iterator[Cell]:
        for arm, metric in pairs:
            at = _gain(key, arm).but(metric=metric, hospital=site)
            yield change_cell(findings, at, among if site else 1)

    columns = [f"{wording.METRICS[m].name}, against {ARMS[arm].lower()}" for arm, m in pairs]
    note = "On the patients whom both models scored. Differences in percentages are in points."
    return wording.hospital_table(
        findings, key, "What federating changes", columns, cells, note=note
    )


def _by_hospital(findings: Findings, arms: list[Arm], metric: str) -> Table:
    key = findings.reference.but(metric=metric)
    return wording.hospital_table(
        findings,
        key,
        f"{wording.METRICS[metric].name} at each hospital",
        (ARMS[arm] for arm in arms),
        lambda site: (cell(findings, key, arm=arm, hospital=site) for arm in arms),
        folded=True,
    )


def _plate(findings: Findings, arms: list[Arm]) -> Plate:
    key, scopes = findings.reference, wording.scopes(findings)

    def panel(metric: str) -> Panel:
        series = {
            ARMS[arm]: [
                wording.mark(findings, key.but(metric=metric, arm=arm, hospital=site))
                for site in scopes
            ]
            for arm in arms
        }
        return Panel(wording.axis(metric), series)

    chart = wording.hospital_forest(findings, key, list(map(panel, HEADLINE)))
    return Plate("training", "Ways of training, measured on held-out patients.", chart)


def _roc(findings: Findings, arms: list[Arm]) -> Iterator[Plate]:
    key = findings.reference.but(metric="roc_sensitivity", factor=FALSE_POSITIVE_RATE)
    curves = {
        ARMS[arm]: wording.curve(findings, key.but(arm=arm), {100 * x: str(x) for x in RATES})
        for arm in arms
    }
    if any(curves.values()):
        # A curve rises from the origin before its first false positive.
        rising = {name: {-1e-9: Mark(0, 0, 0), **curve} for name, curve in curves.items() if curve}
        panel = CurvePanel(wording.axis(key.metric), rising, diagonal=True)
        caption = "ROC curves of each class against the rest, averaged over classes and repeats."
        yield Plate("roc", caption, Curves("100 − specificity, %", [panel]))
