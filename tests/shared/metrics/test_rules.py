import pytest

from sitecal_shared.metrics.evaluation import evaluate
from sitecal_shared.metrics.rules import compare_rule
from sitecal_shared.metrics.tables import tabulate
from tests.shared.metrics.cohorts import make_outcomes, make_study

STUDY = make_study(4)


def compare(outcomes):
    return compare_rule("auto", 0.1, outcomes.scores, outcomes.decisions, STUDY)


@pytest.mark.parametrize("seed", range(3))
def test_a_rule_s_row_agrees_with_the_full_evaluation(seed):
    outcomes = make_outcomes(STUDY, 300, seed)
    row, full = compare(outcomes), evaluate(tabulate(outcomes, STUDY), STUDY, exact=True)
    for figure in ("coverage", "referred", "set_size", "reported_error"):
        assert getattr(row, figure) == getattr(full, figure)
    classes = [part for part in full.coverage_by_class if part.labels[0] in STUDY.classes]
    worst = min(classes, key=lambda part: part.rate.value)
    assert (row.worst_class, row.worst_class_coverage) == (worst.labels[0], worst.rate)
    assert not row.no_guarantee


def test_s3_a_site_of_eight_has_no_worst_class():
    row = compare(make_outcomes(STUDY, 8, guaranteed=False))
    assert (row.worst_class, row.worst_class_coverage, row.reported_error) == (None, None, None)
    assert row.no_guarantee
    assert row.referred.value == 1


def test_no_patients_give_no_figures():
    row = compare(make_outcomes(STUDY, 0))
    assert (row.coverage, row.referred, row.set_size) == (None, None, None)
