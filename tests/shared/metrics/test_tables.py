import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sitecal_shared.conformal.patients import UNLABELLED, Decisions
from sitecal_shared.metrics.tables import Outcomes, table_shapes, tabulate
from tests.shared.metrics.cohorts import add_tables, make_outcomes, make_study


def take(outcomes, rows):
    decisions = Decisions(**{name: value[rows] for name, value in vars(outcomes.decisions).items()})
    levels = {group: level[rows] for group, level in outcomes.levels.items()}
    return Outcomes(outcomes.scores.take(rows), decisions, levels)


@pytest.mark.parametrize("patients", [0, 1, 50])
@pytest.mark.parametrize("classes", [2, 256])
def test_tables_have_their_declared_shapes(classes, patients):
    study = make_study(classes)
    tables = tabulate(make_outcomes(study, patients), study)
    assert {name: (table.shape, table.dtype) for name, table in tables.items()} == {
        name: (shape, np.dtype(kind)) for name, (shape, kind) in table_shapes(study).items()
    }


@given(st.integers(2, 6), st.lists(st.integers(0, 3), max_size=80), st.booleans())
def test_the_sum_of_sites_tables_is_the_table_of_all_patients(classes, sites, guaranteed):
    study = make_study(classes)
    everyone = make_outcomes(study, len(sites), guaranteed=guaranteed)
    parts = [tabulate(take(everyone, np.array(sites) == site), study) for site in range(4)]
    summed = add_tables(parts)
    for name, table in tabulate(everyone, study).items():
        np.testing.assert_allclose(summed[name], table, err_msg=name)


def test_an_unlabelled_patient_is_never_counted_as_a_class():
    study = make_study()
    outcomes = make_outcomes(study, 5)
    outcomes.scores.labels[2] = UNLABELLED
    with pytest.raises(ValueError, match="unlabelled"):
        tabulate(outcomes, study)
