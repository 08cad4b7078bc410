import numpy as np
import pytest
from scipy.special import expit, ndtr

from sitecal_shared.metrics.bootstrap import (
    difference_interval,
    gap_between,
    interval,
    patient_weights,
    share_interval,
)
from sitecal_shared.metrics.ranking import ranking_metrics
from sitecal_shared.metrics.rates import clopper_pearson
from sitecal_shared.metrics.weights import group_sums, weighted_mean


@pytest.mark.parametrize(("right", "total"), [(30, 30), (45, 50), (0, 20)])
def test_a_plain_counts_interval_is_clopper_pearsons(right, total):
    weights = patient_weights(total, 1)
    found = share_interval(weighted_mean(np.arange(total) < right, weights), weights.sum(axis=0))
    assert (found.low, found.high) == pytest.approx(clopper_pearson(right, total), abs=0.015)


def test_an_aurocs_interval_holds_the_truth_about_as_often_as_it_says():
    rng, weights, truth = np.random.default_rng(0), patient_weights(150, 1), ndtr(1.5 / np.sqrt(2))
    held = []
    for _ in range(300):
        positive = rng.random(150) < 0.4
        score = expit(rng.normal(size=150) + 1.5 * positive)
        found = interval(ranking_metrics(score, positive, weights)["auroc"])
        held.append(found.low <= truth <= found.high)
    assert 0.91 <= np.mean(held) <= 0.98


@pytest.mark.parametrize(("deficit", "least", "most"), [(0, 0, 0.09), (0.3, 0.9, 1)])
def test_a_gap_is_told_from_chance(deficit, least, most):
    rng, level = np.random.default_rng(0), np.repeat([0, 1, 2], [60, 90, 150])
    weights = patient_weights(300, 1)
    sizes = group_sums(level, 3, weights)
    right = rng.random((200, 300)) < 0.8 - deficit * (level == 0)
    gaps = [gap_between(group_sums(level, 3, weights, row) / sizes) for row in right]
    assert least <= np.mean([gap.low > 0 for gap in gaps]) <= most


def test_an_undefined_metric_has_no_interval():
    assert interval(np.full(11, np.nan)) is None
    assert gap_between(np.ones((1, 11))) is None


@pytest.mark.parametrize(("disagreements", "clear"), [(1, False), (4, False), (8, True)])
def test_a_difference_needs_as_many_patients_as_the_sign_test(disagreements, clear):
    gains = weighted_mean(np.arange(200) < disagreements, patient_weights(200, 1))
    assert (difference_interval(gains).low > 0) == clear
    assert (difference_interval(-gains).high < 0) == clear


def test_a_difference_is_no_surer_than_its_repeats():
    gains = weighted_mean(np.arange(200) < 20, patient_weights(200, 1))
    assert difference_interval(gains, least_error=0.06).low < 0 < difference_interval(gains).low
