import math

import numpy as np
import pytest
from scipy.special import logit
from scipy.stats import norm

from sitecal_shared.conformal import error_bound
from sitecal_shared.conformal.calibration import Calibration, conformalize
from sitecal_shared.conformal.error_bound import ErrorTest, fewest_selected, is_certified
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN
from sitecal_shared.conformal.tuning import UNTUNED, settle
from tests.shared.conformal.synthetic import binary, make_study, no_floors, scoring

STUDY = make_study(max_error=0.05, gate=False)


def calibrated(right, wrong, tuning=UNTUNED, *, study=STUDY):
    """Every patient's likeliest label has a probability of 0.99."""
    return conformalize(scoring([0.01] * right + [0.99] * wrong), study, no_floors(study), tuning)


@pytest.mark.parametrize(
    ("wrong", "selected", "passes"),
    [(0, 45, True), (1, 77, True), (0, 44, False), (1, 76, False), (0, 0, False)],
)
def test_the_binomial_test(wrong, selected, passes):
    assert is_certified(wrong, selected, 0.05, 0.1) == passes
    assert (fewest_selected(wrong, 0.05, 0.1) <= selected) == passes
    calibration = calibrated(selected - wrong, wrong)
    assert calibration.predict(scoring([0.001])).reported.tolist() == [passes]


@pytest.mark.parametrize(
    ("right", "wrong", "needed", "words"),
    [
        (40, 0, 5, "at least 5 more"),
        (59, 1, 17, "at least 17 more"),
        (90, 10, None, "no number of patients"),
        (45, 0, 0, "With 90% confidence, at most 5% of reported labels are wrong"),
    ],
)
def test_the_certificate_says_how_many_more_it_takes(right, wrong, needed, words):
    calibration = calibrated(right, wrong)
    guarantee = Calibration.model_validate_json(calibration.model_dump_json()).guarantee
    assert (guarantee.holds, guarantee.error_bound.patients_needed) == (True, needed)
    assert words in guarantee.sentence
    assert "does not limit" not in guarantee.sentence
    reason = "single" if needed == 0 else "no-error-bound"
    assert calibration.predict(scoring([0.001])).reasons.tolist() == [reason]


def test_candidates_start_where_90_calibration_patients_are_expected():
    rng = np.random.default_rng(0)
    tuning, site = (
        settle(binary(rng, 5000, 2), STUDY, calibration_patients=500),
        binary(rng, 10**4, 2),
    )
    candidates = ErrorTest.of(site, STUDY.calibration, tuning.confidences).candidates(
        np.array([500, 60])
    )
    assert candidates.shape == (2, 20)
    assert (np.diff(candidates) <= 0).all()
    assert 85 < 500 * (site.confidence >= candidates[0, 0]).mean() < 105
    assert (site.confidence >= candidates[1, 0]).all()


def test_testing_stops_at_the_first_failure():
    # Past ten errors at 0.7, a thousand right answers at 0.6 would pass again.
    site = scoring([0.01] * 50 + [0.7] * 10 + [0.4] * 1000)
    bound = conformalize(site, STUDY, no_floors(STUDY)).evidence.error_bound
    assert 0.7 < bound.least_confidence <= 0.75
    assert (bound.selected, bound.wrong) == (50, 0)
    calibration = conformalize(site, STUDY, no_floors(STUDY))
    assert calibration.predict(scoring([0.2, 0.3])).reasons.tolist() == ["single", "low-confidence"]


def test_a_stranger_who_would_be_reported_is_an_error():
    site = scoring([0.01] * 60, labels=[0] * 59 + [OUT_OF_DOMAIN])
    bound = conformalize(site, STUDY, no_floors(STUDY)).evidence.error_bound
    assert (bound.least_confidence, bound.selected, bound.wrong) == (math.inf, 60, 1)


def test_a_confident_patient_is_reported_by_the_likeliest_label_whatever_the_set():
    new = scoring([0.3, 0.7])
    plain = calibrated(45, 0, study=make_study(guarantee="class")).predict(new)
    bounded = calibrated(45, 0, study=make_study(guarantee="class", max_error=0.05)).predict(new)
    assert plain.sets.tolist() == [[False, True], [False, True]]
    assert bounded.sets.tolist() == [[True, False], [False, True]]
    assert bounded.reported.all()


@pytest.mark.parametrize("fault", [False, True], ids=["sound", "fault"])
def test_reported_labels_are_seldom_wrong_unless_the_observed_error_is_the_test(fault, monkeypatch):
    if fault:

        def observed(wrong, selected, risk, delta):
            return np.asarray((wrong <= risk * selected) & (selected > 0))

        monkeypatch.setattr(error_bound, "is_certified", observed)
    rng, floors, violations, reported = np.random.default_rng(0), no_floors(STUDY), [], []
    for _ in range(500):
        tuning = settle(binary(rng, 200, 2), STUDY, calibration_patients=500)
        bound = conformalize(binary(rng, 500, 2), STUDY, floors, tuning).evidence.error_bound
        # The value beyond which a patient of N(±1, 1) is that confident.
        edge = logit(max(bound.least_confidence, 0.5)) / 2 if bound.holds else math.inf
        right, wrong = norm.sf(edge - 1), norm.sf(edge + 1)
        violations.append(wrong > 0.05 * (right + wrong))
        reported.append(right + wrong)
    assert (np.mean(violations) <= 0.13 and np.mean(reported) >= 0.15) != fault
