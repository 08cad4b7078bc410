import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from sitecal_shared.conformal.calibration import conformalize, shared_threshold_decisions
from sitecal_shared.conformal.federation import Floors, federation_floors, score_histograms
from sitecal_shared.conformal.gate import Gate
from sitecal_shared.conformal.grid import BINS, UPPER_EDGES, bin_of
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN
from sitecal_shared.errors import SitecalError
from tests.shared.conformal.synthetic import make_study, no_floors, scoring, steps


def histogram(*classes):
    return np.array([np.bincount(np.array(bins, dtype=int), minlength=BINS) for bins in classes])


def test_bins_are_right_closed_eighths_of_a_logit():
    logits = np.array([-np.inf, -16.01, -15.99, -0.01, 0, 0.01, 0.124, 0.126, 15.99, 16.01, np.inf])
    assert bin_of(expit(logits)).tolist() == [0, 0, 1, 128, 128, 129, 129, 130, 256, 257, 257]
    assert bin_of(UPPER_EDGES).tolist() == list(range(258))


def test_floors_and_mixture_thresholds_use_their_own_ranks():
    # The k-th smallest score of the first class is in bin 128 + k, whose upper edge is k/8.
    floors = federation_floors(histogram(range(129, 229), [128] * 50), sites=5, alpha=0.1)
    assert floors.floors[0].value == pytest.approx(expit(91 / 8), abs=1e-12)  # 0.9 × 101
    assert floors.mixture[0].value == pytest.approx(expit(95 / 8), abs=1e-12)  # 0.9 × 105
    assert floors.pooled == pytest.approx(expit(90 / 8), abs=1e-12)  # 0.9 × 155, less 50


@pytest.mark.parametrize("bins", [[], [100] * 8, [100] * 8 + [BINS - 1]])
def test_too_few_patients_or_overflow_is_infinite_and_survives_json(bins):
    floors = federation_floors(histogram(bins), sites=min(len(bins), 1), alpha=0.1)
    assert floors.floors[0].value == floors.mixture[0].value == floors.pooled == math.inf
    assert Floors.model_validate_json(floors.model_dump_json()) == floors


@given(st.lists(st.integers(0, BINS - 1), min_size=1, max_size=40), st.integers(1, 4))
def test_neighbours_give_the_threshold_without_any_one_patient(bins, sites):
    whole = federation_floors(histogram(bins), sites=sites, alpha=0.2)
    for row, left_out in enumerate(np.minimum(UPPER_EDGES[bins], 1)):
        rest = federation_floors(histogram(np.delete(bins, row)), sites=sites, alpha=0.2)
        assert whole.floors[0].without(left_out) == rest.floors[0].value
        assert whole.mixture[0].without(left_out) == rest.mixture[0].value


@pytest.mark.parametrize(("gate", "counts"), [(None, [10, 0, 9]), (Gate(cutoff=13), [10, 0, 2])])
def test_histograms_count_in_domain_patients_who_pass(gate, counts):
    labels = [OUT_OF_DOMAIN] * 2 + [0] * 10 + [2] * 10
    scores = scoring([0.5] * 22, labels=labels, classes=3, ood=np.arange(22))
    histograms = score_histograms(scores, make_study(3), gate=gate)
    assert histograms.sum(axis=1).tolist() == histograms[:, 128].tolist() == counts


def test_one_shared_threshold_decides_every_class():
    floors = federation_floors(histogram([120] * 30, [136] * 30), sites=2, alpha=0.1)
    scores = scoring([0.1, 0.4, 0.1])  # the threshold is expit(1), about 0.73
    passed = np.array([True, True, False])
    decisions = shared_threshold_decisions(scores, make_study(), floors, passed=passed)
    assert decisions.reasons.tolist() == ["single", "multiple", "out-of-domain"]


def test_floors_for_another_alpha_are_refused():
    with pytest.raises(SitecalError, match=r"for alpha 0\.05"):
        conformalize(scoring(steps(20)), make_study(), no_floors(make_study(alpha=0.05)))


@pytest.mark.parametrize("histograms", [np.zeros((2, 10), int), np.full((2, BINS), -1)])
def test_malformed_histograms_are_refused(histograms):
    with pytest.raises(SitecalError, match="not counts"):
        federation_floors(histograms, sites=3, alpha=0.1)
