"""A verdict says no more than the patients behind it can show."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import confusion_matrix

from sitecal.validation.analysis.findings import OWN, Finding, Key
from sitecal.validation.plan import Arm
from sitecal.validation.report.blocks import Plate
from sitecal.validation.report.methods import methods_text
from sitecal.validation.report.sections.control import control
from sitecal.validation.report.sections.guarantee import guarantee
from sitecal.validation.report.sections.reporting import reporting
from sitecal.validation.report.sections.stream import interventions
from sitecal.validation.report.sections.subgroups import classes, groups
from sitecal.validation.report.sections.training import training
from sitecal.validation.report.wording import phrase
from sitecal.validation.runs import VARIANCE, load_runs
from sitecal_shared.charts.curves import CurvePanel, Curves
from sitecal_shared.charts.forest import Forest, Mark, Panel
from sitecal_shared.metrics.rates import Estimate
from sitecal_shared.study import Study
from tests.deploy.validation.made_up import STUDY, Site, findings_of

SETS = Key("Default", rule=OWN, alpha=0.1)


def shuffled(_, rows):
    return rows.assign(label=np.random.default_rng(1).permutation(rows["label"]))


def test_a_verdict_needs_patients_and_allows_for_other_comparisons():
    def found(low, patients):
        return Finding(1, Estimate(value=1, low=low, high=2), patients)

    assert found(0.1, 100).is_above(0, among=1)
    assert not found(0.1, 100).is_above(0)
    assert found(0.3, 100).is_above(0)
    assert not found(0.3, 100).is_above(0, among=100)
    assert not found(0.9, 19).is_above(0)


@pytest.mark.parametrize(("edit", "answer"), [(shuffled, "Yes."), (None, "No: look for a leak.")])
def test_a_control_passes_only_if_nothing_was_learnt(tmp_path, edit, answer):
    findings = findings_of(tmp_path, {"One": Site(200, 2)}, edit=edit, shuffle_labels=True)
    assert control(findings).answers[0].startswith(answer)


def test_a_few_reported_patients_show_nothing_however_often_they_are_reported(tmp_path):
    def ten_are_easy(_, rows):
        right = np.where(np.arange(len(rows)) < 10, 0.99, np.tile([0.49, 0.51], 100))
        second = np.where(rows["label"], right, 1 - right)
        return rows.assign(**{"p:a": 1 - second, "p:b": second})

    findings = findings_of(tmp_path, {"One": Site(200, 1)}, edit=ten_are_easy)
    answer = reporting(findings).answers[0]
    assert "too few are reported to tell: 95." in answer
    assert "only 10 patients" in answer
    assert findings.get(SETS, metric="error_reduction") is None


def test_a_reduction_from_few_errors_has_a_printable_interval(tmp_path):
    findings = findings_of(tmp_path, {"One": Site(80, 2)}, alphas=(0.05,))
    key = SETS.but(metric="error_reduction", alpha=0.05)
    findings.figures[key] = Finding(0.559, Estimate(value=0.559, low=-49.3, high=0.819), 80)
    assert phrase(findings, key) == "55.9% (under −100 to 81.9)"


def test_a_small_level_without_errors_is_no_gap(tmp_path):
    study = STUDY.model_copy(update={"groups": {"g": ("x", "y")}})

    def flawless_few(_, rows):
        few = np.arange(len(rows)) < 22
        return rows.assign(
            **{"group:g": few.astype(int), "label": np.where(few, rows["p:b"] > 0.5, rows["label"])}
        )

    findings = findings_of(tmp_path, {"One": Site(900, 2)}, study=study, edit=flawless_few)
    gap = findings.get(Key("Default", "accuracy_gap", factor="group: g"))
    assert gap.value > 0.05
    assert gap.interval.low == 0


def test_one_site_is_no_federation(tmp_path):
    skills = {Arm.FEDERATED: 1, Arm.ALONE: 1, Arm.POOLED: 1}
    findings = findings_of(tmp_path, {"One": Site(100, 2)}, skills=skills, splits=20)
    sections = training(findings), guarantee(findings)
    said = " ".join(text for section in sections for text in (section.title, *section.answers))
    assert "nothing was federated" in said
    for claim in ("federating", "every hospital", "pooled"):
        assert claim not in said + methods_text(findings)


def test_a_hospital_too_small_to_calibrate_is_no_failure_and_is_told_its_need(tmp_path):
    findings = findings_of(tmp_path, {"Big": Site(200, 2), "Small": Site(24, 2)}, alphas=(0.05,))
    answer = guarantee(findings).answers[0]
    assert "Yes, wherever cases are reported" in answer
    assert "at Small, which is no failure of coverage: a hospital needs 19" in answer
    assert "calibrates here on 12." in answer


def test_a_caption_claims_only_the_intervals_that_are_drawn():
    def caption(*marks):
        return Plate("", "", Forest(["row"] * len(marks), [Panel("", {"": marks})])).caption

    assert "95%" not in caption(Mark(1, 1, 1))
    assert "without a line" not in caption(Mark(1, 0, 2), None)
    assert "without a line" in caption(Mark(1, 0, 2), Mark(1, 1, 1))


def test_a_gap_that_only_the_number_of_comparisons_puts_in_doubt_is_still_named(tmp_path):
    study = STUDY.model_copy(update={"groups": {"g": ("x", "y")}})
    findings = findings_of(tmp_path, {"One": Site(200, 2)}, study=study, splits=20)
    gap = Finding(0.14, Estimate(value=0.14, low=0.02, high=0.26), 200, detail="x above y")
    findings.figures[Key("Default", "accuracy_gap", factor="group: g")] = gap
    assert "x above y, which among so many gaps could be chance" in groups(findings).answers[0]


def test_coverage_is_by_construction_only_over_random_splits(tmp_path):
    def supplied(_, rows):
        right = np.where(rows["label"], 0.999, 0.001)
        tested = rows.assign(split="test", **{"p:a": 1 - right, "p:b": right})
        return pd.concat([rows[:100], tested[100:]])

    sites = {"One": Site(200, 2)}
    random = guarantee(findings_of(tmp_path / "random", sites)).answers
    fixed = guarantee(findings_of(tmp_path / "fixed", sites, edit=supplied)).answers
    assert "Yes, as random splits ensure by construction: " in random[0]
    assert "says nothing of future patients" in random[1]
    assert len(fixed) == 1 and "Yes: " in fixed[0]


def test_the_roc_figure_has_whole_axes_and_only_drawn_bands_are_mentioned(tmp_path):
    section = training(findings_of(tmp_path, {"One": Site(100, 3)}, splits=5))
    (roc,) = (block for block in section.blocks if getattr(block, "name", "") == "roc")
    roc.chart.draw(figure := Figure())
    assert figure.axes[0].get_xlim() == figure.axes[0].get_ylim() == (-1, 101)
    assert figure.axes[0].lines[-1].get_xydata()[0] == pytest.approx([0, 0], abs=1e-6)
    assert "95%" not in roc.caption
    banded = Curves("", [CurvePanel("", {"": {0: Mark(1, 0, 2)}})])
    assert Plate("", "Risk.", banded).caption == "Risk. Bands are 95% intervals."


def varying(key, rows):
    return rows.assign(**{VARIANCE: 0.02 if key.variant == "Default" else 0.025})


def test_dependence_on_style_has_a_scale_and_a_rise_is_called_one(tmp_path):
    options = {"variants": ("Default", "Other"), "splits": 5, "edit": varying}
    findings = findings_of(tmp_path, {"One": Site(60, 2)}, **options)
    key = Key("Other", "intervention_variance_fall_from_reference")
    assert findings.get(key).value == pytest.approx(-0.25)
    findings.figures[key] = Finding(-0.25, Estimate(value=-0.25, low=-0.4, high=0.05), 60)
    first, second = interventions(findings).answers
    assert "move by about 10.0 percentage points" in first
    assert "a relative rise of 25.0% (−5.0 to 40.0)" in second
    assert (
        reporting(findings).answers[0].startswith("If it answers every case, the model “Default”")
    )


def test_style_is_no_question_where_nothing_intervenes_or_adapts(tmp_path):
    off = {"method": "none", "interventions": False, "consistency_weight": 0}
    study = Study(classes=("a", "b"), adaptation=off)
    findings = findings_of(tmp_path, {"One": Site(60, 2)}, study=study, splits=5, edit=varying)
    assert findings.get(Key("Default", VARIANCE)).value == pytest.approx(0.02)
    assert interventions(findings) is None


def test_the_commonest_confusions_are_named_and_count_each_patient_once(tmp_path):
    study = STUDY.model_copy(update={"classes": tuple("abcdefg")})

    def c_looks_like_f(_, rows):
        alike = (rows["label"] == 2) & rows["patient"].str.endswith(("0", "2", "4", "6", "8"))
        rows.loc[alike, [f"p:{name}" for name in study.classes]] = [0.01] * 5 + [0.94, 0.01]
        return rows

    options = {"study": study, "repeats": 2, "splits": 5, "edit": c_looks_like_f}
    findings = findings_of(tmp_path, {"One": Site(300, 3, held_out=0.7)}, **options)
    rows = pd.concat(run.patients for run in load_runs(tmp_path, findings.plan))
    said = rows.filter(regex="^p:").to_numpy().argmax(axis=1)
    shares = confusion_matrix(rows["label"], said, normalize="true")
    np.fill_diagonal(shares, 0)
    found = {
        (key.factor, key.level): figure.value
        for key, figure in findings.figures.items()
        if key.metric == "taken_for"
    }
    names = study.classes
    assert found == pytest.approx(
        {(f"class: {names[i]}", names[j]): shares[i, j] for i, j in np.argwhere(shares)}
    )
    patients = rows[(rows["label"] == 2) & (said == 5)]["patient"].nunique()
    assert (
        f"Most often confused: c, taken for f ({patients} patients); "
        in (classes(findings).answers[0])
    )


def test_a_small_level_that_is_merged_with_none_keeps_its_name(tmp_path):
    def fifteen_are_y(_, rows):
        return rows.assign(**{"group:g": (np.arange(len(rows)) < 15).astype(int)})

    study = STUDY.model_copy(update={"groups": {"g": ("x", "y")}})
    findings = findings_of(tmp_path, {"One": Site(90, 2)}, study=study, edit=fifteen_are_y)
    assert [row[:2] for row in groups(findings).blocks[0].rows[:2]] == [["x", "75"], ["y", "15"]]
