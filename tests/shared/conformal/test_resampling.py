import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sitecal_shared.conformal import resampling
from sitecal_shared.conformal.calibration import (
    conformalize,
    shared_threshold_decisions,
    study_with,
)
from sitecal_shared.conformal.federation import federation_floors, score_histograms
from sitecal_shared.conformal.grid import BINS
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN
from sitecal_shared.conformal.resampling import Hospital, draw_splits, resample
from sitecal_shared.conformal.tuning import settle
from sitecal_shared.errors import SitecalError
from tests.shared.conformal.synthetic import binary, covered, make_study, multiclass, scoring, steps

SHARES = [0.5, 0.25, 0.12, 0.08, 0.05]
OPTIONS = [
    {"pac_delta": 0.2},
    {"miss_weights": {"c0": 0.1, "c1": 0.3}, "miss_risk": 0.08},
    {"score": "aps"},
    {"gate": False},
    {"gate_share": 0.3},
    {"defer": 0.2},
    {"max_error": 0.4, "max_error_delta": 0.2},
]


def draw_hospital(rng, study):
    """With or without strangers, ties, tuning patients and a part in shared thresholds."""
    scores = multiclass(rng, rng.choice([0, 3, 12, 30, 90]), SHARES, signal=1.5)
    scores.labels[rng.random(len(scores)) < rng.choice([0, 0.05, 0.3])] = OUT_OF_DOMAIN
    if rng.random() < 0.4:
        ood = scores.ood.round() * rng.integers(2)
        scores = replace(scores, probabilities=scores.probabilities.round(1), ood=ood)
    tuners = multiclass(rng, rng.choice([0, 12, 30]), SHARES, signal=1.5)
    tuning = settle(tuners, study, calibration_patients=50, expected_counts=(50, 25, 20, 8, 5))
    return Hospital(scores, tuning, contributes=rng.random() < 0.8)


def floors_of(hospitals, rows, study):
    parts = [
        score_histograms(hospital.scores.take(chosen), study, gate=hospital.tuning.gate)
        for hospital, chosen in zip(hospitals, rows, strict=True)
        if hospital.contributes
    ]
    summed = sum(parts, np.zeros((len(study.classes), BINS), int))
    sites = sum(part.any() for part in parts)
    return federation_floors(summed, sites=sites, alpha=study.calibration.alpha)


def outcomes(decisions, scores, tested):
    hit, guaranteed = covered(decisions, scores), decisions.reasons != "no-guarantee"
    return tested * np.array(
        [
            np.ones(len(scores)),
            decisions.passed,
            hit,
            decisions.passed & guaranteed,
            hit & guaranteed,
            decisions.reported,
            decisions.reported & ~hit,
            decisions.reasons == "deferred",
            decisions.sets.sum(axis=1),
        ]
    )


@settings(max_examples=120)
@given(
    st.integers(0, 2**32),
    st.sampled_from(["auto", "overall", "class", "group"]),
    st.lists(st.sampled_from(OPTIONS), max_size=3),
    st.sampled_from([0.1, 0.25]),
)
def test_every_split_is_decided_as_conformalize_decides_it(seed, rule, options, alpha):
    rng = np.random.default_rng(seed)
    chosen = {name: value for option in options for name, value in option.items()}
    study = make_study(5, guarantee="group", group="sex", **chosen)
    hospitals = [draw_hospital(rng, study) for _ in range(2)]
    calibrates = [rng.random((3, len(h.scores))) < rng.random((3, 1)) for h in hospitals]
    calibrates[0] |= rng.random() < 0.2  # a hospital that only lends its scores
    tallies = resample(hospitals, calibrates, study, [alpha], [rule, "shared"])

    study = study_with(study, alpha=alpha, guarantee=rule, group="sex" if rule == "group" else None)
    floors = [floors_of(hospitals, rows, study) for rows in zip(*calibrates, strict=True)]
    for index, hospital in enumerate(hospitals):
        scores, tuning, slow = hospital.scores, hospital.tuning, {rule: [], "shared": []}
        for split, rows in enumerate(calibrates[index]):
            calibration = conformalize(scores.take(rows), study, floors[split], tuning)
            holds = calibration.guarantee.holds and not calibrates[index].all()
            assert tallies[rule, alpha][index].holds[split] == holds
            own = calibration.predict(scores)
            shared = shared_threshold_decisions(
                scores,
                study,
                floors[split],
                tuning,
                passed=own.passed,
                least_confidence=calibration.least_confidence,
            )
            slow[rule].append(outcomes(own, scores, ~rows))
            slow["shared"].append(outcomes(shared, scores, ~rows))
        for name, by_split in slow.items():
            fast = tallies[name, alpha][index]
            assert np.array_equal(list(vars(fast.patients).values()), np.sum(by_split, axis=0))
            assert np.array_equal(list(vars(fast.splits).values()), np.sum(by_split, axis=2).T)


def test_pooled_and_averaged_thresholds_come_from_the_contributors_alone():
    sites = [scoring(steps(19)), scoring(steps(19) + 100 / 1024), scoring(steps(5))]
    hospitals = [*map(Hospital, sites), Hospital(scoring(steps(200)), contributes=False)]
    calibrates = [np.full((1, len(h.scores)), h.contributes) for h in hospitals]
    tallies = resample(hospitals, calibrates, make_study(), [0.1])
    # At the new hospital, a threshold of k/1024 covers k patients.
    assert tallies["pooled", 0.1][3].splits.covered == [116]  # rank 40 of 43
    assert tallies["averaged", 0.1][3].splits.covered == [(18 + 118) / 2]  # 5 patients give none
    own, federation = tallies["auto", 0.1][3], tallies["federation", 0.1][3]
    assert own.splits.covered == federation.splits.covered >= 118  # rank 42, up to its bin's edge
    assert (own.holds.tolist(), own.splits.reported.tolist()) == ([False], [0])
    assert math.isnan(tallies["auto", 0.1][0].coverage[0])


@pytest.mark.parametrize(("size", "expected"), [(0.5, 15), (1.0, 30), (10, 10), (0, 0), (99, 30)])
def test_test_patients_never_calibrate_and_the_rest_are_drawn_evenly(size, expected):
    hospital = Hospital(scoring(steps(40)), test_only=np.arange(40) < 10)
    calibrates = draw_splits(hospital, size, 2000, np.random.default_rng(0))
    assert set(calibrates.sum(axis=1)) == {expected}
    assert not calibrates[:, :10].any()
    assert np.allclose(calibrates[:, 10:].mean(axis=0), expected / 30, atol=0.05)


def test_each_alpha_is_decided_as_if_it_were_the_only_one():
    rng = np.random.default_rng(0)
    # The small site can spare a patient for its gate at 0.1, and not at 0.05.
    hospitals = [Hospital(binary(rng, size, 2)) for size in (38, 300)]
    calibrates = [draw_splits(hospital, 0.5, 11, rng) for hospital in hospitals]
    together = resample(hospitals, calibrates, make_study(), [0.2, 0.1, 0.05])
    for alpha in (0.2, 0.1, 0.05):
        for key, alone in resample(hospitals, calibrates, make_study(), [alpha]).items():
            assert repr(together[key]) == repr(alone)


def test_counts_past_a_byte_do_not_wrap():
    hospital = Hospital(scoring(np.full(600, 0.999), classes=256))
    calibrates = np.tile(np.arange(600) < 20, (300, 1))
    study = make_study(256, guarantee="overall", gate=False)
    (found,) = resample([hospital], [calibrates], study, [0.1], ["overall"])["overall", 0.1]
    assert set(found.splits.covered) == {580}
    assert set(found.splits.set_size) == {580 * 256}
    assert set(found.patients.covered[20:]) == {300}


def test_working_through_the_splits_in_parts_changes_nothing(monkeypatch):
    rng = np.random.default_rng(0)
    hospitals = [Hospital(binary(rng, size, 2)) for size in (40, 70)]
    calibrates = [draw_splits(hospital, 0.5, 11, rng) for hospital in hospitals]
    whole = resample(hospitals, calibrates, make_study())
    monkeypatch.setattr(resampling, "_CELLS_AT_ONCE", 400)
    assert repr(resample(hospitals, calibrates, make_study())) == repr(whole)


def test_bad_splits_are_refused():
    hospital, study = Hospital(scoring(steps(4)), test_only=np.arange(4) < 1), make_study()
    with pytest.raises(SitecalError, match="share from 0 to 1"):
        draw_splits(hospital, 1.5, 10, np.random.default_rng(0))
    with pytest.raises(SitecalError, match="one column a patient"):
        resample([hospital], [np.zeros((2, 3), bool)], study)
    with pytest.raises(SitecalError, match="calibrates on a test patient"):
        resample([hospital], [np.ones((2, 4), bool)], study)
    with pytest.raises(SitecalError, match="needs a group"):
        resample([hospital], [np.zeros((2, 4), bool)], study, rules=["group"])
