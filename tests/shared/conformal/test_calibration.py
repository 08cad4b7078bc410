import json
import math
from dataclasses import replace

import numpy as np
import pytest

from sitecal_shared.conformal.calibration import Calibration, conformalize, leave_one_out
from sitecal_shared.conformal.gate import Gate
from sitecal_shared.conformal.nonconformity import label_scores
from sitecal_shared.conformal.patients import UNLABELLED
from sitecal_shared.conformal.tuning import Tuning
from sitecal_shared.errors import SitecalError
from sitecal_shared.settings.calibration import CalibrationSettings
from tests.shared.conformal.synthetic import (
    covered,
    floors_from,
    make_scores,
    make_study,
    multiclass,
    no_floors,
    scoring,
    steps,
)


def bases(calibration):
    return [entry.basis for entry in calibration.guarantee.classes]


@pytest.mark.parametrize(("patients", "rank"), [(0, None), (6, None), (8, None), (9, 9), (19, 18)])
def test_s1_small_sites(patients, rank):
    study = make_study()
    calibration = conformalize(scoring(steps(patients)), study, no_floors(study))
    assert calibration.guarantee.holds == (rank is not None)
    assert calibration.guarantee.patients_needed == max(9 - patients, 0)
    assert calibration.thresholds[0][0] == (math.inf if rank is None else rank / 1024)
    assert calibration.predict(scoring([0.0])).reported.tolist() == [rank is not None]


def test_s2_an_absent_class_keeps_its_column_and_is_not_guaranteed():
    study = make_study(3)
    site = scoring(steps(40), labels=[2] * 20 + [0] * 20, classes=3)
    calibration = conformalize(site, study, no_floors(study))
    assert (calibration.predict(make_scores(np.eye(3), [0, 1, 2])).sets == np.eye(3)).all()
    assert bases(calibration) == ["own", "none", "own"]
    absent = calibration.guarantee.classes[1]
    assert (absent.label, absent.patients, absent.patients_needed) == ("c1", 0, 9)
    assert "Not guaranteed" in absent.sentence


def test_default_takes_the_larger_of_the_site_threshold_and_each_floor():
    study = make_study(5)
    site = scoring(steps(100), labels=[0] * 9 + [1] * 83 + [2] * 8, classes=5)
    peer = scoring([0.5] * 60 + [0.001] * 20, labels=np.repeat([0, 1, 2, 3], 20), classes=5)
    calibration = conformalize(site, study, floors_from(study, peer))
    assert calibration.thresholds == ((100 / 1024, 91 / 1024, 0.5, 91 / 1024, 91 / 1024),)
    assert bases(calibration) == ["own", "own", "federation", "federation", "none"]


@pytest.mark.parametrize(
    ("mode", "thresholds", "expected"),
    [("overall", (36, 36), ["none", "none"]), ("class", (28, math.inf), ["own", "always"])],
)
def test_other_modes_ignore_the_federation(mode, thresholds, expected):
    study = make_study(guarantee=mode)
    peer = scoring([0.5] * 40, labels=[0, 1] * 20)
    site = scoring(steps(38), labels=[1] * 8 + [0] * 30)
    calibration = conformalize(site, study, floors_from(study, peer))
    assert tuple(1024 * value for value in calibration.thresholds[0]) == thresholds
    assert bases(calibration) == expected


@pytest.mark.parametrize(
    ("expected_counts", "pooled"),
    [([164, 12, 12, 12], True), ([140, 36, 12, 12], False), ([0] * 4, False), (None, False)],
)
def test_three_classes_that_expect_under_18_patients_are_pooled(expected_counts, pooled):
    study = make_study(4, guarantee="class")
    site = scoring(steps(100), labels=[1, 2, 3] * 6 + [0] * 82, classes=4)
    calibration = conformalize(
        site, study, no_floors(study), Tuning(expected_counts=expected_counts or ())
    )
    assert calibration.thresholds[0][1:] == (100 / 1024 if pooled else math.inf,) * 3
    assert bases(calibration) == ["own"] + ["pooled" if pooled else "always"] * 3


def test_each_level_of_a_group_has_its_own_thresholds():
    study = make_study(guarantee="group", group="sex")
    site = scoring(steps(36), labels=[0] * 18 + [1] * 18, level=([0] * 9 + [1] * 9) * 2)
    calibration = conformalize(site, study, no_floors(study))
    assert (1024 * np.array(calibration.thresholds)).tolist() == [[36, 18], [27, 9], [math.inf] * 2]
    decisions = calibration.predict(scoring([30 / 1024] * 3, level=[0, 1, 2]))
    assert decisions.reasons.tolist() == ["single", "empty", "multiple"]
    assert [(e.level, e.label, e.basis) for e in calibration.guarantee.classes][3:5] == [
        ("male", "c1", "own"),
        ("Not reported", "c0", "always"),
    ]
    with pytest.raises(SitecalError, match="level"):
        calibration.predict(scoring([0.1], level=[-1]))


def test_a_site_too_small_shows_the_federations_sets_and_reports_nothing():
    study = make_study()
    floors = floors_from(study, scoring([0.2] * 60, labels=[0, 1] * 30))
    calibration = conformalize(scoring([]), study, floors, Tuning(gate=Gate(cutoff=1)))
    decisions = calibration.predict(scoring([0.1, 0.5, 0.1], ood=[0, 0, 2]))
    assert decisions.sets.tolist() == [[True, False], [False, False], [False, False]]
    assert decisions.reasons.tolist() == ["no-guarantee", "no-guarantee", "out-of-domain"]


def test_a_score_equal_to_the_threshold_is_in_the_set():
    study, site = make_study(), scoring([0.3] * 20)
    assert conformalize(site, study, no_floors(study)).predict(site).reported.all()


def test_aps_adds_a_random_share_of_the_label_to_the_likelier_ones():
    scores = make_scores([[0.2, 0.5, 0.3]] * 5000, [0] * 5000, noise=[0.25] * 5000)
    assert np.allclose(
        label_scores(scores, CalibrationSettings(score="aps"), 3), [0.85, 0.125, 0.575]
    )


def test_a_calibration_survives_strict_json():
    study = make_study(3, guarantee="class", miss_weights={"c0": 0.5}, miss_risk=0.2)
    site = multiclass(np.random.default_rng(0), 60, [0.5, 0.48, 0.02])
    calibration = conformalize(site, study, no_floors(study))
    assert calibration.thresholds[0][2] == math.inf
    text = json.dumps(json.loads(calibration.model_dump_json()), allow_nan=False)
    assert Calibration.model_validate_json(text) == calibration


def test_the_largest_study_is_calibrated_and_left_out():
    study = make_study(256)
    site = multiclass(np.random.default_rng(0), 20_000, np.full(256, 1 / 256))
    floors = floors_from(study, site)
    assert set(bases(conformalize(site, study, floors))) == {"own"}
    decisions = leave_one_out(site, study, floors)
    assert 0.9 <= covered(decisions, site)[decisions.passed].mean() < 0.93


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"probabilities": np.full((20, 2), np.nan)}, "not finite"),
        ({"ood": np.full(20, np.nan)}, "not finite"),
        ({"probabilities": np.full((20, 3), 1 / 3)}, "one column for each"),
        ({"labels": np.full(20, UNLABELLED)}, "no label"),
        ({"labels": np.full(20, 2)}, "outside the study's classes"),
    ],
)
def test_bad_scores_are_refused(change, message):
    study = make_study()
    with pytest.raises(SitecalError, match=message):
        conformalize(replace(scoring(steps(20)), **change), study, no_floors(study))


def test_a_lone_label_that_the_model_doubts_is_referred_and_still_covers():
    study = make_study(2)
    # Class 0 was always given 0.99, and class 1 as little as 0.005.
    given = [[0.99, 0.01]] * 190 + [[0.01, 0.99]] * 9 + [[0.995, 0.005]]
    site = make_scores(given, [0] * 190 + [1] * 10)
    new = make_scores([[0.984, 0.016], [0.3, 0.7]], [1, 1])
    decisions = conformalize(site, study, no_floors(study)).predict(new)
    assert decisions.sets.tolist() == [[False, True]] * 2
    assert decisions.reasons.tolist() == ["not-likeliest", "single"]


def test_a_site_without_labels_is_told_which_class_is_in_every_set():
    study = make_study()
    peer = scoring(steps(43), labels=[0] * 40 + [1] * 3)
    calibration = conformalize(scoring([]), study, floors_from(study, peer))
    in_every_set = calibration.predict(make_scores(np.eye(2), [0, 1])).sets.all(axis=0)
    told = ["in every set" in each.sentence for each in calibration.guarantee.classes]
    assert told == in_every_set.tolist() == [False, True]
