import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sitecal_client.adaptation.mixture import counted_mixture, fit_mixture
from sitecal_shared.style import StyleSpace, class_axes

WIDTH = 40


def site(counts, offset, rng, *, separation=4.0, zoom=1.0, contrast=1.0):
    classes = len(counts)
    means = separation / np.sqrt(2) * np.eye(classes, WIDTH)
    axes = class_axes(means, np.eye(WIDTH), np.eye(WIDTH), WIDTH)
    no_styles = np.zeros((WIDTH, 0)), np.zeros(0)
    space = StyleSpace(np.arange(classes), means, axes, np.array([WIDTH]), *no_styles)
    labels = rng.permutation(np.repeat(np.arange(classes), counts))
    own = means - (1 - contrast) * (means - space.centre)
    patients = zoom * (own[labels] + rng.standard_normal((len(labels), WIDTH))) + offset
    return patients, labels, space


def fitted(counts, offset, *, labelled=0, **shape):
    rng, classes = np.random.default_rng(0), len(counts)
    patients, labels, space = site(counts, offset, rng, **shape)
    known = np.where(np.arange(len(labels)) < labelled, labels, -1)
    return fit_mixture(patients, known, np.full((1, classes), 1 / classes), space, rng)


@pytest.mark.parametrize("counts", [(150, 50), (20, 120, 60), (60,) * 5 + (0,) * 15])
def test_the_mix_and_the_offset_are_told_apart(counts):
    offset = np.random.default_rng(1).normal(0, 1, WIDTH)
    mixture = fitted(counts, offset)
    assert mixture.mix == pytest.approx(np.array(counts) / sum(counts), abs=0.06)
    assert mixture.offset == pytest.approx(offset, abs=0.35)


def test_labels_give_the_mix_of_many_classes_and_another_class_is_no_offset():
    rng, counts = np.random.default_rng(0), np.array([120, 40, 20, 10, 5, 3, 2] + [0] * 30)
    offset = rng.normal(0, 1, WIDTH)
    patients, labels, space = site(counts, offset, rng)
    others = np.full((20, WIDTH), 30)
    mixture = counted_mixture(np.r_[patients, others], np.r_[labels, [-1] * 20], space)
    assert mixture.mix == pytest.approx(counts / counts.sum(), abs=1e-4)
    assert mixture.offset == pytest.approx(offset, abs=0.3)


def test_one_class_alone_is_no_offset():
    mixture = fitted((100, 0), 0)
    assert mixture.mix[0] > 0.98
    assert np.abs(mixture.offset).max() < 0.2


def test_a_shrunken_cloud_is_not_taken_for_one_class():
    assert fitted((100, 100), 1, zoom=0.6).mix == pytest.approx([0.5, 0.5], abs=0.1)


def test_classes_that_lie_closer_at_a_site_are_not_taken_for_one():
    mixture = fitted((150, 50), 0.5, separation=4.5, contrast=0.5, zoom=1.2)
    assert mixture.mix == pytest.approx([0.75, 0.25], abs=0.1)


def test_where_nothing_tells_the_posterior_stays_wide():
    mixture = fitted((6, 6), 1, separation=1)
    assert mixture.weights @ (mixture.draws.mixes[:, 0] - mixture.mix[0]) ** 2 > 0.2**2


@given(
    counts=st.lists(st.integers(0, 30), min_size=2, max_size=6).filter(sum),
    offset=st.floats(-1e3, 1e3),
    zoom=st.sampled_from([0, 1, 100]),
    labelled=st.integers(0, 20),
)
def test_any_site_gives_a_mix_and_a_finite_offset(counts, offset, zoom, labelled):
    mixture = fitted(counts, offset, zoom=zoom, labelled=labelled)
    assert mixture.mix.sum() == pytest.approx(1)
    assert np.isfinite(mixture.offset).all()
