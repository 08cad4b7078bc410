import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sitecal_shared.conformal.calibration import conformalize
from sitecal_shared.conformal.gate import Gate, small_site_gate, tuning_gate
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN
from sitecal_shared.conformal.tuning import Tuning
from sitecal_shared.errors import SitecalError
from sitecal_shared.settings.calibration import CalibrationSettings
from tests.shared.conformal.synthetic import make_study, no_floors, scoring, steps

DEFAULT = CalibrationSettings()


@given(st.lists(st.integers(0, 30), min_size=19, max_size=90))
def test_tuning_gate_refers_exactly_where_the_p_value_is_at_most_a_twentieth(distances):
    references, new = np.array(distances, dtype=float), np.arange(-1, 32, 0.5)
    gate = tuning_gate(references, calibration_patients=50, settings=DEFAULT)
    p_values = (1 + (references >= new[:, None]).sum(axis=1)) / (len(references) + 1)
    assert (gate.passes(new) == (p_values > 0.05)).all()


@pytest.mark.parametrize(
    ("references", "patients", "settings"),
    [(18, 50, DEFAULT), (40, 9, DEFAULT), (40, 50, CalibrationSettings(gate=False))],
)
def test_no_tuning_gate(references, patients, settings):
    distances = np.arange(float(references))
    assert tuning_gate(distances, calibration_patients=patients, settings=settings) is None


def test_a_reference_that_is_not_finite_is_refused():
    with pytest.raises(SitecalError, match="not finite"):
        tuning_gate(np.append(np.ones(30), np.nan), calibration_patients=50, settings=DEFAULT)


@pytest.mark.parametrize(
    ("patients", "alpha", "dropped"),
    [(10, 0.1, 1), (38, 0.1, 1), (39, 0.1, 2), (100, 0.1, 5), (101, 0.01, 2)],
)
def test_small_site_drops_a_twentieth_but_keeps_its_guarantee(patients, alpha, dropped):
    distances = np.arange(float(patients))
    gate = small_site_gate(distances, CalibrationSettings(alpha=alpha))
    assert gate.passes(distances).tolist() == [True] * (patients - dropped) + [False] * dropped


@pytest.mark.parametrize(
    ("distances", "cause"),
    [(np.arange(9), "at least 10 calibration patients"), (np.zeros(30), "the same domain score")],
)
def test_a_site_without_a_gate_is_told_why(distances, cause):
    study = make_study()
    calibration = conformalize(
        scoring(steps(len(distances)), ood=distances), study, no_floors(study)
    )
    assert calibration.gate is None
    assert calibration.guarantee.holds
    assert cause in calibration.guarantee.notes[0]


def test_out_of_domain_patients_are_never_references():
    study = make_study()
    scores = scoring(steps(30), labels=[0] * 25 + [OUT_OF_DOMAIN] * 5, ood=np.arange(30))
    assert conformalize(scores, study, no_floors(study)).gate.cutoff == 24


def test_turning_the_gate_off_overrides_the_pipeline():
    study = make_study(gate=False)
    scores = scoring(steps(30), ood=np.arange(30))
    calibration = conformalize(scores, study, no_floors(study), Tuning(gate=Gate(cutoff=3)))
    assert calibration.predict(scores).passed.all()
