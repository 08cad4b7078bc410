import numpy as np
import pytest

from sitecal_shared.metrics.evaluation import evaluate
from sitecal_shared.metrics.tables import Outcomes, tabulate
from sitecal_shared.report.class_guarantees import class_by_class
from sitecal_shared.report.matrix import confusion_matrix
from sitecal_shared.report.weak_spots import weak_spots
from tests.shared.metrics.cohorts import make_decisions, make_scores, make_study
from tests.shared.report.studies import make_guarantee

STUDY = make_study(8, groups={}, out_of_domain=())
# By true class, then most probable. Class 6 has one patient, and class 7 none.
PATIENTS = {(n, n): 100 for n in range(5)} | {(1, 0): 25, (5, 5): 4, (5, 2): 16, (6, 3): 1}


def evaluated(*, exact):
    true, guessed = np.repeat([*PATIENTS], [*PATIENTS.values()], axis=0).T
    sets = np.eye(8)[guessed]
    decisions = make_decisions(sets, np.ones(len(true)))
    outcomes = Outcomes(make_scores(0.92 * sets + 0.01, true), decisions, {})
    return evaluate(tabulate(outcomes, STUDY), STUDY, exact=exact)


def test_the_weak_classes_are_named_and_one_patient_makes_no_verdict():
    spots = weak_spots(evaluated(exact=True), STUDY)
    assert spots["Least often recognised"] == ["class 5 (20% of 20)", "class 1 (80% of 125)"]
    assert spots["Clearly under the target coverage"][0] == "class 5 (4 of 20)"
    assert spots["Most often confused"][0] == "class 1, taken for class 0 (25 patients)"
    assert spots["Most often wrong when reported"][0] == "class 0 (25 of 125)"
    assert spots["Too few patients to judge"] == ["class 6 and class 7"]


def test_a_class_too_seldom_recognised_to_count_is_still_the_coordinator_s_weakest():
    spots = weak_spots(evaluated(exact=False), STUDY)
    assert spots["Least often recognised"] == ["class 5 (~20% at most)", "class 1 (~80%)"]


@pytest.mark.parametrize(("exact", "row"), [(True, ["25", "100", ""]), (False, ["20", "80", ""])])
def test_confusion_has_true_classes_down_and_predictions_across(exact, row):
    name, boxes = confusion_matrix(STUDY.classes, evaluated(exact=exact).confusion).rows[1]
    assert (name, [box.text for box in boxes[:3]]) == ("class 1", row)


def test_classes_that_fare_alike_share_a_line():
    guarantee = make_guarantee(make_study(), "A", 60)
    first, *rest = guarantee.classes
    rare = first.model_copy(update={"patients": 1, "patients_needed": 8})
    assert list(
        class_by_class(guarantee.model_copy(update={"classes": (rare, *rest)})).items()
    ) == [
        ("Guaranteed.", ["20 calibration patients: class 1; class 2"]),
        ("Not guaranteed here.", ["1 calibration patient, 8 more needed: class 0"]),
    ]
