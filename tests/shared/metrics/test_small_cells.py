"""What a coordinator keeps must not let a cell of 1 to 10 patients be worked out."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sitecal_shared.conformal.patients import Reason
from sitecal_shared.metrics.evaluation import evaluate
from sitecal_shared.metrics.tables import group_table, tabulate
from tests.shared.metrics.cohorts import make_outcomes, make_study


def numbers(content, key=""):
    if isinstance(content, dict):
        return [found for name, part in content.items() for found in numbers(part, name)]
    if isinstance(content, tuple):
        return [found for part in content for found in numbers(part, key)]
    return [(key, content)] if type(content) in (int, float) else []


def exact_numbers(evaluation, patients):
    """Counts, and anything rounded less than a study of this size allows."""

    def steps(key):
        if key in ("above", "up_to"):
            return 15
        return 100 if key in ("auroc", "ece") or patients >= 500 else 20

    return [
        (key, number)
        for key, number in numbers(evaluation.model_dump())
        if type(number) is int or abs(number * steps(key) - round(number * steps(key))) > 1e-9
    ]


def evaluated(classes, patients, seed=0, *, exact=False):
    study = make_study(classes)
    tables = tabulate(make_outcomes(study, patients, seed), study)
    return study, tables, evaluate(tables, study, exact=exact)


cohorts = st.tuples(
    st.integers(2, 8), st.integers(0, 120) | st.integers(0, 900), st.integers(0, 99)
)


@given(cohorts)
def test_no_count_and_no_exact_figure_is_kept(cohort):
    assert exact_numbers(evaluated(*cohort)[2], cohort[1]) == []


def test_the_search_finds_counts_and_exact_figures_where_they_are():
    found = {key for key, _ in exact_numbers(evaluated(3, 100, exact=True)[2], 100)}
    assert {"count", "total", "patients", "value", "p_value", "true_positive_rates"} <= found


@given(cohorts)
def test_every_row_and_cell_stands_for_eleven_patients(cohort):
    study, tables, found = evaluated(*cohort)
    labels = [*study.classes, "(out of domain)"]
    reasons = list(Reason)
    figures = [
        (found.coverage_by_class, labels, tables["coverage"]),
        (found.reported_error_by_label, labels, tables["reported"]),
        (found.reasons, reasons, tables["reasons"]),
        (found.set_sizes, [str(size) for size in range(len(labels))], tables["set_size"]),
    ]
    for group in found.groups:
        levels = study.levels(group.name)
        figures.append((group.coverage, levels, tables[group_table(study, group.name, "coverage")]))
        for gap in group.gaps:
            figures.append(
                (gap.levels, levels, tables[group_table(study, group.name, gap.measure)])
            )
    held = [
        table[[names.index(label) for label in row.labels]].sum()
        for rows, names, table in figures
        for row in rows
    ]
    confusion = tables["confusion"]
    held += [confusion[labels.index(c.true), labels.index(c.predicted)] for c in found.confusion]
    held += [confusion[labels.index(curve.label)].sum() for curve in found.roc]
    held += [
        tables["reliability"][round(part.above * 15) : round(part.up_to * 15)].sum()
        for part in found.reliability
    ]
    assert min(held, default=11) >= 11


@pytest.mark.parametrize("patients", range(11))
def test_ten_patients_look_the_same_as_none(patients):
    assert evaluated(3, patients)[2] == evaluated(3, 0)[2]


def test_the_outcome_of_a_class_s_only_patient_does_not_show():
    study = make_study(3, out_of_domain=())
    shown = []
    for right in (True, False):
        outcomes = make_outcomes(study, 300)
        outcomes.scores.labels[:] = np.minimum(outcomes.scores.labels, 1)
        outcomes.scores.labels[0] = 2
        outcomes.scores.probabilities[0] = [0.2, 0.2, 0.6] if right else [0.6, 0.2, 0.2]
        tables = tabulate(outcomes, study)
        shown.append([evaluate(tables, study, exact=exact) for exact in (True, False)])
    (exact, rounded), (other_exact, other_rounded) = shown
    assert exact.balanced_accuracy.value - other_exact.balanced_accuracy.value > 0.3
    assert rounded.balanced_accuracy == other_rounded.balanced_accuracy
    assert rounded.confusion == other_rounded.confusion


def test_rounded_figures_stay_close_to_the_exact_ones():
    exact, rounded = (evaluated(3, 3000, exact=exact)[2] for exact in (True, False))
    for figure in ("accuracy", "balanced_accuracy", "coverage", "referred", "set_size"):
        near, true = getattr(rounded, figure), getattr(exact, figure)
        assert near.value == pytest.approx(true.value, abs=0.005)
        assert near.low <= true.low and true.high <= near.high
    curve = rounded.roc[0]
    drawn = np.trapezoid(curve.true_positive_rates, curve.false_positive_rates)
    assert drawn == pytest.approx(exact.roc[0].auroc, abs=0.03)
