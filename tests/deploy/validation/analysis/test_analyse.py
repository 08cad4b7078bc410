import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from sitecal.validation.analysis.analyse import analyse
from sitecal.validation.analysis.findings import OWN, TUNING, Key
from sitecal.validation.plan import Arm
from sitecal.validation.report.standing import Standing, hospitals_by_standing, standing
from sitecal.validation.runs import load_runs
from tests.deploy.validation.made_up import STUDY, Site, findings_of, store

KEY = Key("Default")
SETS = KEY.but(rule=OWN, alpha=0.1)
SITES = {"Easy": Site(600, 2.5), "Hard": Site(160, 0.8), "Tiny": Site(12, 2)}


def width(finding):
    return finding.interval.high - finding.interval.low


def test_figures_equal_scikit_learns_overall_and_at_a_hospital(tmp_path):
    plan = store(tmp_path, SITES)
    findings, (run,) = analyse(tmp_path, plan, lambda *_: None), load_runs(tmp_path, plan)
    for hospital, rows in {"": run.patients, "Hard": run.patients.query("site == 'Hard'")}.items():
        auroc = findings.get(KEY, metric="auroc", hospital=hospital)
        balanced = findings.get(KEY, metric="balanced_accuracy", hospital=hospital)
        assert auroc.value == pytest.approx(roc_auc_score(rows["label"], rows["p:b"]))
        assert balanced.value == pytest.approx(
            balanced_accuracy_score(rows["label"], rows["p:b"] > 0.5)
        )
        assert auroc.patients == len(rows)


def test_own_thresholds_hold_where_a_pooled_one_fails_and_referring_all_shows(tmp_path):
    findings = findings_of(tmp_path, SITES)
    own = hospitals_by_standing(findings, SETS)
    assert (own[Standing.HOLDS], own[Standing.REFERS_ALL]) == (["Easy", "Hard"], ["Tiny"])
    assert hospitals_by_standing(findings, SETS.but(rule="pooled"))[Standing.FAILS] == ["Hard"]
    assert findings.get(SETS, metric="coverage", hospital="Tiny") is None
    assert findings.get(SETS, metric="referred", hospital="Tiny").value == 1


def test_the_monte_carlo_error_is_the_spread_of_mean_coverage_about_its_exact_value(tmp_path):
    errors = []
    for seed in range(25):
        findings = findings_of(tmp_path, {"One": Site(58, 1.5)}, seed=seed, splits=60)
        found = findings.get(SETS, metric="coverage", hospital="One")
        errors.append((found.value - 27 / 30) / found.monte_carlo_error)
    assert abs(np.mean(errors)) < 0.6
    assert 0.65 < np.std(errors) < 1.4


def test_more_repeats_and_splits_of_the_same_patients_narrow_no_interval(tmp_path):
    sites = {"One": Site(200, 1.2)}
    few = findings_of(tmp_path / "few", sites, splits=500)
    many = findings_of(tmp_path / "many", sites, repeats=5, splits=1200)
    for key in (KEY.but(metric="accuracy"), KEY.but(metric="auroc"), SETS.but(metric="referred")):
        assert many.get(key).patients == 200
        assert width(many.get(key)) == pytest.approx(width(few.get(key)), rel=0.2)


def test_intervals_hold_the_mean_of_fresh_cohorts_about_as_often_as_they_say(tmp_path):
    sites = {"One": Site(200, 1.0, held_out=0.6)}
    studies = [findings_of(tmp_path, sites, seed=seed, repeats=2, splits=80) for seed in range(40)]
    for key in (KEY.but(metric="auroc"), SETS.but(metric="referred"), SETS.but(metric="set_size")):
        found = [findings.get(key) for findings in studies]
        values = [figure.value for figure in found]
        assert (
            np.mean([f.interval.low <= np.mean(values) <= f.interval.high for f in found]) >= 0.87
        )
        assert np.mean(list(map(width, found))) < 1.6 * 2 * 1.96 * np.std(values)


def test_variants_are_paired_whatever_the_order_of_their_rows(tmp_path):
    def shuffled(key, rows):
        return rows.sample(frac=1, random_state=len(key.variant))

    findings = findings_of(tmp_path, SITES, variants=("Default", "Twin"), edit=shuffled)
    differences = [found for key, found in findings.figures.items() if key.minus == "Default"]
    assert len(differences) > 50
    assert all(found.value == 0 and found.interval is None for found in differences)


def test_an_arm_that_lacks_a_site_is_compared_on_the_patients_that_it_has(tmp_path):
    def without_hard(key, rows):
        return rows[rows["site"] != "Hard"] if key.arm is Arm.ALONE else rows

    skills = {Arm.FEDERATED: 1, Arm.ALONE: 1, Arm.POOLED: 0.9}
    findings = findings_of(tmp_path, SITES, skills=skills, edit=without_hard)
    assert findings.get(KEY, metric="accuracy", minus=Arm.ALONE).value == pytest.approx(0)
    gain, level = (findings.get(KEY, metric="auroc", minus=minus) for minus in (Arm.POOLED, ""))
    assert gain.is_above(0)
    assert width(gain) < width(level) / 2


def test_only_test_patients_are_measured_where_they_are_supplied_and_tuning_ones_apart(tmp_path):
    def supplied(_, rows):
        parts = np.repeat(["tune", "calibrate", "test"], [30, 100, 70])
        # The test patients are unlike the calibration patients: their labels are all wrong.
        labels = np.where(parts == "test", rows["p:a"] > 0.5, rows["p:a"] < 0.5).astype(int)
        return rows.assign(split=parts, label=labels)

    findings = findings_of(tmp_path, {"One": Site(200, 2)}, edit=supplied)
    held_out, tuning = (
        findings.get(KEY, metric="accuracy", population=p) for p in ("held out", TUNING)
    )
    assert (held_out.value, held_out.patients, tuning.value, tuning.patients) == (0, 70, 1, 30)
    assert standing(findings, SETS.but(hospital="One")) is Standing.FAILS
    assert findings.has_test_patients


def test_a_group_served_worse_has_a_clear_gap_and_small_levels_are_merged(tmp_path):
    study = STUDY.model_copy(update={"groups": {"g": ("w", "x", "y", "z")}})

    def unfair(_, rows):
        level = np.repeat([0, 1, 2, 3], [300, 86, 7, 7])
        flipped = (level == 1) & (np.arange(400) % 2 == 0)
        return rows.assign(**{"group:g": level, "label": rows["label"] ^ flipped})

    findings = findings_of(tmp_path, {"One": Site(400, 3)}, study=study, edit=unfair)
    about = KEY.but(factor="group: g")
    assert findings.get(about, metric="accuracy_gap").is_above(0.2)
    assert findings.get(about, metric="accuracy_gap").detail.endswith("above x")
    assert findings.get(about, metric="accuracy", level="Others (merged)").patients == 14


def test_the_deferral_cut_off_comes_from_tuning_patients(tmp_path):
    def doubts(_, rows):
        tuning = np.arange(300) < 100
        doubt = np.r_[np.linspace(0, 1, 100), np.linspace(0.5, 1.5, 200)]
        right = (rows["p:b"] > 0.5).to_numpy()
        return rows.assign(
            split=np.where(tuning, "tune", "calibrate"),
            aleatoric=doubt,
            label=(right ^ (np.arange(300) >= 260)).astype(int),
        )

    findings = findings_of(tmp_path, {"One": Site(300, 2)}, edit=doubts)
    expected = {
        "deferred": 0.6,
        "errors_deferred": 1,
        "error_detection_auroc": 1,
        "errors_in_most_uncertain_tenth": 0.5,
        "errors_above_95th_percentile": 0.25,
    }
    found = {metric: findings.get(KEY, metric=metric).value for metric in expected}
    assert found == pytest.approx(expected, abs=0.015)


def test_outside_cases_break_coverage_until_risk_control_counts_them(tmp_path):
    def with_outside(_, rows):
        # The gate can find few of them.
        outside = rows[:400].assign(split="outside", label=-2, ood=rows["ood"][:400] + 6)
        both = pd.concat([rows, outside], ignore_index=True)
        return both.assign(**{"ood:mahalanobis": both["ood"]})

    findings = findings_of(tmp_path, {"One": Site(800, 2.5)}, edit=with_outside, alphas=(0.2,))
    coverage = SETS.but(metric="coverage", alpha=0.2)
    assert findings.get(coverage, condition="no domain check").value == pytest.approx(
        0.64, abs=0.015
    )
    assert 0.66 < findings.get(coverage, condition="domain check alone").value < 0.76
    controlled = findings.get(coverage, condition="domain check and risk control")
    assert controlled.value == pytest.approx(0.8, abs=0.015)
    area = findings.get(KEY, metric="ood_auroc", factor="score", level="mahalanobis")
    assert 0.8 < area.value < 0.92


def test_a_class_of_two_patients_gives_a_hospital_no_interval_for_balanced_accuracy(tmp_path):
    def lopsided(_, rows):
        return rows.assign(label=(np.arange(60) < 2).astype(int))

    findings = findings_of(tmp_path, {"One": Site(60, 1)}, edit=lopsided)
    assert findings.get(KEY, metric="balanced_accuracy", hospital="One").interval is None
    assert findings.get(KEY, metric="accuracy", hospital="One").interval is not None


def test_few_splits_of_many_patients_do_not_blur_a_shared_thresholds_interval(tmp_path):
    findings = findings_of(tmp_path, {"One": Site(1500, 2), "Two": Site(1500, 1)}, splits=100)
    # Over all sites its coverage is 1 − α whoever the patients are, so little doubt remains.
    found = findings.get(SETS, metric="coverage", rule="pooled")
    assert width(found) < 2 * 1.96 * np.sqrt(0.9 * 0.1 / 3000)
