import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import softmax
from scipy.stats import entropy

from sitecal_client.training.slide_logits import SlideLogits
from sitecal_client.uncertainty.decomposition import centred, decompose, uncertain


def test_opposite_draws_are_all_epistemic_and_identical_ones_all_aleatoric():
    epistemic, aleatoric = decompose(np.array([[[1.0, 0], [0, 1]], [[0.5, 0.5], [0.5, 0.5]]]))
    assert epistemic == pytest.approx([math.log(2), 0])
    assert aleatoric == pytest.approx([0, math.log(2)])


@given(arrays(np.float64, (3, 5, 4), elements=st.floats(-800, 800)))
def test_the_parts_are_never_negative_and_add_up_to_the_entropy_of_the_mean(logits):
    draws = softmax(logits, axis=2)
    epistemic, aleatoric = decompose(draws)
    assert min(epistemic.min(), aleatoric.min()) >= 0
    assert epistemic + aleatoric == pytest.approx(entropy(draws.mean(axis=1), axis=1), abs=1e-9)


def test_slides_that_disagree_in_every_draw_are_aleatoric():
    logits = np.array([[40.0, 0], [0, 40]])
    draws = np.stack([logits, logits], axis=1).astype(np.float32)
    found = uncertain(SlideLogits(logits, np.array([0, 0]), draws), 1, np.zeros(2))
    assert (*found.epistemic, *found.aleatoric) == pytest.approx((0, math.log(2)))


def test_temperature_and_bias_reach_every_draw():
    draws, bias = np.array([[[3, 0], [0, 1]]], np.float32), np.array([0, 0.5])
    found = uncertain(SlideLogits(np.zeros((1, 2)), np.array([0]), draws, True), 2, bias)
    assert found.total == pytest.approx([entropy(softmax([[1.5, 0.5], [0, 1]], axis=1).mean(0))])


@pytest.mark.parametrize("temperature", [0.2, 1, 3])
@pytest.mark.parametrize("mean_field", [True, False])
def test_a_closed_forms_parts_add_up_to_the_entropy_of_what_it_reports(temperature, mean_field):
    noise, deviation = np.random.default_rng(0).normal(size=(32, 3)), np.array([0, 0.3, 1])
    plain = np.tile([0.6, 0, -0.3], (3, 1))
    draws = (plain[:, None] + deviation[:, None, None] * noise).astype(np.float32)
    logits = plain / np.sqrt(1 + mean_field * math.pi / 8 * deviation[:, None] ** 2)
    found = uncertain(SlideLogits(logits, np.arange(3), draws), temperature, np.array([0, 0.2, 0]))
    assert found.total == pytest.approx(entropy(found.probabilities, axis=1))
    assert found.epistemic[0] == pytest.approx(0, abs=1e-6)
    assert 0.001 < found.epistemic[1] < found.epistemic[2] < found.total[2] / 2


@given(
    arrays(np.float64, (3, 8, 4), elements=st.floats(-2, 2)),
    arrays(np.float64, (3, 4), elements=st.floats(-800, 800)),
)
def test_centred_draws_have_the_mean_asked_for_whatever_the_other_rows(noise, logits):
    draws, mean = softmax(noise, axis=2), softmax(logits, axis=1)
    found = centred(draws, mean)
    assert found.mean(axis=1) == pytest.approx(mean, abs=1e-4)
    assert np.array_equal(centred(draws[:1], mean[:1]), found[:1])
