import numpy as np
import pandas as pd
import pytest

from sitecal.validation.analysis.analyse import analyse
from sitecal.validation.analysis.findings import OWN, Key, Scope
from sitecal.validation.plan import Arm
from sitecal.validation.report.blocks import Table
from sitecal.validation.report.sections.newcomers import newcomers
from sitecal.validation.runs import Condition, load_runs, scores_of
from tests.deploy.validation.stored import write_study

LEFT_OUT = Key("Default", "accuracy", Arm.LEFT_OUT)


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    return analyse(out, write_study(out, repeats=1, splits=200, alphas=(0.1,)), lambda *_: None)


def right(findings, condition, hospital):
    runs = load_runs(findings.out, findings.plan, variant="Default", arm=Arm.LEFT_OUT)
    (rows,) = (
        r.patients for r in runs if (r.key.condition, r.key.left_out) == (condition, hospital)
    )
    rows = rows[rows["split"] != "tune"]
    scores = scores_of(rows, findings.plan.study)
    return pd.Series((scores.likeliest == scores.labels).astype(float), rows["patient"])


def test_a_change_leaves_the_labelled_patients_out_of_both_sides(findings):
    changes = {
        site: (
            right(findings, Condition.LABELLED, site) - right(findings, "unadapted", site)
        ).mean()
        for site in findings.plan.hospitals
    }
    key = LEFT_OUT.but(condition=Condition.LABELLED, minus=Condition.UNADAPTED)
    assert {s: findings.get(key, hospital=s).value for s in changes} == pytest.approx(changes)
    assert findings.get(key, scope=Scope.MEAN).value == pytest.approx(np.mean([*changes.values()]))
    assert findings.get(key, scope=Scope.WORST).detail == min(changes, key=changes.get)
    assert findings.get(key, hospital="Small").patients == 50


def test_a_hospital_calibrates_only_on_numbers_that_it_can_spare(findings):
    key = LEFT_OUT.but(metric="coverage", condition=Condition.UNADAPTED, rule=OWN, alpha=0.1)
    small = {n: findings.get(key, hospital="Small", calibration_patients=n) for n in (10, 40, 80)}
    assert small[80] is None
    assert all(small[n].value + 3 * small[n].monte_carlo_error >= 0.9 for n in (10, 40))
    borrowed = findings.get(key, hospital="Hard", rule="pooled", calibration_patients=0)
    assert borrowed.is_below(0.9)


def test_the_guards_verdicts_are_counted_and_a_merged_site_is_no_hospital(findings):
    key = LEFT_OUT.but(metric="adaptation_applied", condition=Condition.ADAPTED)
    assert findings.get(key, scope=Scope.MEAN).value == pytest.approx(2 / 3)
    assert not any(key.hospital == "Merged" for key in findings.figures)


def test_a_members_total_that_counts_a_merged_site_is_not_set_beside_the_hospitals(findings):
    tables = [block for block in newcomers(findings).blocks if isinstance(block, Table)]
    total, *hospitals = next(table for table in tables if "As a member" in table.columns).rows
    assert total[2].text == "–"
    assert all(row[2].text.endswith("%") for row in hospitals)
