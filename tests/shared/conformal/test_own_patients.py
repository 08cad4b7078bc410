from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sitecal_shared.conformal.calibration import conformalize, leave_one_out
from sitecal_shared.conformal.own_patients import decide_own
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN, ItemScores
from sitecal_shared.conformal.tuning import UNTUNED, settle
from tests.shared.conformal.synthetic import make_study, multiclass, no_floors, scoring, steps

SHARES = [0.5, 0.3, 0.2]


def decided(site, study, tuning=UNTUNED):
    calibration = conformalize(site, study, no_floors(study), tuning)
    return calibration, decide_own(calibration, site, study, no_floors(study), contributed=False)


@given(st.integers(0, 2**32), st.sampled_from([0, 12, 30]), st.sampled_from([None, 0.2]))
def test_under_a_bound_the_figures_report_whom_the_release_reports(seed, tuners, defer):
    rng = np.random.default_rng(seed)
    study = make_study(3, alpha=0.2, max_error=0.3, max_error_delta=0.2, defer=defer)
    site = multiclass(rng, rng.integers(30), SHARES)
    site.labels[rng.random(len(site)) < 0.05] = OUT_OF_DOMAIN
    tuning = settle(multiclass(rng, tuners, SHARES), study, calibration_patients=len(site))
    calibration, own = decided(site, study, tuning)
    daily = calibration.predict(site)
    assert np.array_equal(own.reported, daily.reported)
    assert np.array_equal(own.sets[own.reported], daily.sets[own.reported])


def test_a_small_sites_two_counts_of_who_passed_are_explained():
    calibration, own = decided(multiclass(np.random.default_rng(0), 39, SHARES), make_study(3))
    assert (calibration.evidence.patients, own.passed.sum()) == (37, 38)
    assert "So does their domain check" in calibration.guarantee.how_measured


def test_a_bound_that_can_spare_only_its_wrong_patient_does_not_report_them_alone():
    calibration, own = decided(scoring([0.01] * 76 + [0.99]), make_study(max_error=0.05))
    assert own.reported.all()
    assert "this release's own decision" in calibration.guarantee.how_measured


@pytest.mark.parametrize(
    ("patients", "strangers", "options"),
    [(9, 0, {}), (9, 0, {"score": "aps"}), (22, 0, {"pac_delta": 0.1}), (18, 1, {})],
)
def test_a_site_with_none_to_spare_is_measured_and_its_worst_patient_is_a_miss(
    patients, strangers, options
):
    labels = [0] * patients + [OUT_OF_DOMAIN] * strangers
    site = scoring(steps(len(labels)), labels=labels, noise=np.linspace(0.9, 0.1, len(labels)))
    calibration, own = decided(site, make_study(**options))
    assert calibration.predict(site).reported.all()
    assert own.reasons.tolist() == ["empty"] + ["single"] * (len(labels) - 1)
    assert "none to spare" in calibration.guarantee.how_measured


def test_with_items_the_worst_patient_is_judged_without_any_of_their_own():
    site = ItemScores(**vars(scoring(steps(18))), patient=np.arange(18) // 2)
    assert decided(site, make_study())[1].reasons.tolist() == ["empty"] * 2 + ["single"] * 16


@pytest.mark.parametrize("patients", [5, 10, 40])
def test_any_other_site_is_measured_leave_one_out(patients):
    study = make_study(3)
    site = replace(multiclass(np.random.default_rng(0), patients, SHARES), ood=np.arange(patients))
    own, left_out = decided(site, study)[1], leave_one_out(site, study, no_floors(study))
    assert np.array_equal(own.sets, left_out.sets)
    assert np.array_equal(own.reasons, left_out.reasons)
