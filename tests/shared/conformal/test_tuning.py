from dataclasses import replace

import numpy as np
import pytest

from sitecal_shared.conformal.calibration import conformalize, study_with
from sitecal_shared.conformal.tuning import settle
from sitecal_shared.study import Study
from tests.shared.conformal.synthetic import binary, covered, make_study, no_floors


def calibrated(rng, study, *, tuners, patients=100):
    tuning = settle(binary(rng, tuners, 2), study, calibration_patients=patients)
    return conformalize(binary(rng, patients, 2), study, no_floors(study), tuning)


@pytest.mark.parametrize("tuners", [9, 15, 200])
def test_the_most_uncertain_share_is_deferred_and_keeps_its_sets(tuners):
    rng, study, shares = np.random.default_rng(0), make_study(defer=0.1, gate=False), []
    for _ in range(200):
        calibration, new = calibrated(rng, study, tuners=tuners), binary(rng, 200, 2)
        decisions = calibration.predict(new)
        plain = calibration.model_copy(update={"settings": make_study().calibration}).predict(new)
        deferred = decisions.reasons == "deferred"
        assert (decisions.sets == plain.sets).all()
        assert (decisions.reported == plain.reported & ~deferred).all()
        assert new.uncertainty()[deferred].min(initial=1) > new.uncertainty()[~deferred].max()
        shares.append(deferred.mean())
    assert np.mean(shares) == pytest.approx(0.1, abs=0.02)
    assert "highest 10%" in " ".join(calibration.guarantee.notes)


@pytest.mark.parametrize(("kind", "row"), [("total", 1), ("epistemic", 0), ("aleatoric", 9)])
def test_deferral_goes_by_the_chosen_uncertainty(kind, row):
    study = study_with(make_study(defer=0.1), defer_by=kind)
    epistemic, aleatoric = np.array([0.5, 0.4] + [0] * 8), np.array([0, 0.4] + [0] * 7 + [0.6])
    tuners = replace(
        binary(np.random.default_rng(0), 10, 2), epistemic=epistemic, aleatoric=aleatoric
    )
    tuning = settle(tuners, study, calibration_patients=50)
    assert np.flatnonzero(tuning.defers(tuners, study.calibration)).tolist() == [row]
    assert tuning.deferral not in tuners.uncertainty(kind)


def test_a_site_without_tuning_patients_is_told_that_nobody_is_deferred():
    rng = np.random.default_rng(0)
    calibration = calibrated(rng, make_study(defer=0.1), tuners=0)
    assert "deferred" not in calibration.predict(binary(rng, 200, 2)).reasons
    assert "Nobody is deferred" in " ".join(calibration.guarantee.notes)


@pytest.mark.parametrize("tuners", [0, 49], ids=["small-site gate", "tuning gate"])
def test_setting_aside_the_most_shifted_keeps_coverage_among_the_rest(tuners):
    def shifted(patients):
        """The model is right about the nearer two thirds, and guesses about the others."""
        scores = binary(rng, patients, 4)
        guessed = np.where(scores.ood > 0.43, rng.integers(2, size=patients), scores.labels)
        return replace(scores, labels=guessed)

    rng, sizes = np.random.default_rng(0), {}
    for share in (0.05, 0.4):
        study, rows = make_study(guarantee="overall", gate_share=share), []
        for _ in range(200):
            tuning, new = settle(shifted(tuners), study, calibration_patients=99), shifted(300)
            decisions = conformalize(shifted(99), study, no_floors(study), tuning).predict(new)
            hits = covered(decisions, new)[decisions.passed]
            size = decisions.sets[decisions.passed].sum(axis=1).mean()
            rows.append([1 - decisions.passed.mean(), hits.mean(), size])
        aside, coverage, sizes[share] = np.mean(rows, axis=0)
        assert aside == pytest.approx(share, abs=0.02)
        assert 0.895 < coverage < 0.92
    assert sizes[0.4] < 1 < 1.3 < sizes[0.05]


@pytest.mark.parametrize(
    ("given", "share"),
    [
        ({}, None),
        ({"out_of_domain": ["normal"]}, 0.2),
        ({"out_of_domain": ["normal"], "calibration": {"gate_share": 0.05}}, 0.05),
    ],
)
def test_a_study_that_expects_strangers_sets_more_aside(given, share):
    assert Study(classes=["a", "b"], **given).calibration.gate_share == share
