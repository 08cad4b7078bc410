import numpy as np
import pytest
from scipy.special import expit

from sitecal_shared.style import between_sites, class_axes, probes, site_offset, sketch_basis
from sitecal_shared.tempering import (
    MIX_PRIORS,
    TEMPERATURES,
    best_prior,
    best_temperature,
    class_mix_bias,
    federation_means,
    site_temperature,
)


def styles_of(offsets, class_means=None):
    sites, width = offsets.shape
    basis = sketch_basis(width, sites, seed=0)
    return between_sites(
        offset_sum=offsets.sum(axis=0),
        sketch=offsets.T @ offsets @ basis,
        basis=basis,
        sites=sites,
        class_means=np.zeros((2, width)) if class_means is None else class_means,
    )


@pytest.mark.parametrize(("sites", "width"), [(2, 50), (3, 50), (12, 300), (32, 100), (12, 4)])
def test_the_sketch_gives_the_full_covariances_eigenvectors(sites, width):
    offsets = np.random.default_rng(sites).normal(1, 1, (sites, width))
    variances, directions = np.linalg.eigh(np.cov(offsets.T))
    (found, spreads), styles = styles_of(offsets), min(sites - 1, 8, width)
    assert spreads == pytest.approx(variances[::-1][:styles])
    overlap = np.abs(found.T @ directions[:, ::-1][:, :styles])
    assert overlap == pytest.approx(np.eye(styles), abs=1e-6)


def test_many_sites_still_give_their_main_styles():
    rng = np.random.default_rng(0)
    styles = np.linalg.qr(rng.normal(size=(200, 3))).Q
    offsets = 5 * rng.normal(size=(150, 3)) @ styles.T + 0.1 * rng.normal(size=(150, 200))
    found = styles_of(offsets)[0][:, :3]
    assert np.linalg.svd(found.T @ styles).S.min() > 0.99


def test_identical_sites_have_no_style():
    assert styles_of(np.zeros((4, 10)))[0].shape == (10, 0)


def test_no_style_runs_between_two_classes():
    rng = np.random.default_rng(0)
    class_means = rng.normal(size=(3, 10))
    directions, _ = styles_of(
        rng.normal(size=(5, 3)) @ class_means + rng.normal(size=(5, 10)), class_means
    )
    assert directions.shape == (10, 4)
    assert (class_means[1:] - class_means[0]) @ directions == pytest.approx(0, abs=1e-9)


def test_class_axes_have_unit_covariance_and_shun_a_noisy_direction():
    rng = np.random.default_rng(0)
    class_means, covariance = rng.normal(size=(3, 20)), np.diag([100.0] + [1] * 19)
    basis = probes(class_means, np.eye(20))
    axes = class_axes(class_means, basis, basis.T @ covariance @ basis, np.trace(covariance))
    assert axes.T @ covariance @ axes == pytest.approx(np.eye(2), abs=1e-3)
    plain = (class_means[1:] - class_means[0]).T
    assert (
        np.linalg.norm(axes[0]) / np.linalg.norm(axes)
        < np.linalg.norm(plain[0]) / np.linalg.norm(plain) / 2
    )


def test_a_class_mix_is_not_a_style():
    class_means, labels = np.array([[5.0, 0], [-5.0, 0]]), np.array([0] * 16 + [1])
    offset = site_offset(class_means[labels] + [0, 2], labels, np.ones(17), class_means)
    assert offset == pytest.approx([0, 2 * 17 / 20])


def test_the_temperature_grid():
    assert len(TEMPERATURES) == 49
    assert TEMPERATURES[[0, 24, 32, 48]] == pytest.approx([1 / 8, 1, 2, 8])


@pytest.mark.parametrize("true", [0.5, 1.3, 3.0])
def test_the_best_temperature_undoes_a_wrong_one(true):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, 100_000)
    signs = np.where(rng.random(len(logits)) < expit(logits), 1, -1)
    losses = np.array([np.logaddexp(0, -signs * logits * true / t).sum() for t in TEMPERATURES])
    assert best_temperature(losses) == pytest.approx(true, rel=0.05)


def test_a_site_leans_on_the_federation_as_far_as_it_lacks_patients():
    def losses(best):
        return np.log2(TEMPERATURES / best) ** 2

    assert site_temperature(np.zeros(49), np.zeros(49)) == 1
    assert site_temperature(0 * losses(0.5), losses(2)) == 2
    assert site_temperature(100 * losses(0.5), losses(2)) == 1
    assert site_temperature(100_000 * losses(0.5), losses(2)) == 0.5


def grid_of(margins):
    """Summed losses of patients whose true class leads by these logits."""
    return np.tile([np.logaddexp(0, -margins / t).sum() for t in TEMPERATURES], (3, 1))


def test_patients_who_are_all_right_do_not_freeze_the_temperature():
    def chosen(margins):
        assert best_temperature(grid_of(margins)[0]) == TEMPERATURES[0]
        means = federation_means(grid_of(margins), len(margins))
        return site_temperature(grid_of(margins[::2])[0], means[0])

    assert chosen(np.linspace(2, 9, 51)) == 1
    timid = np.linspace(0.5, 3, 51)
    assert 0.5 < chosen(timid) < 1
    assert np.logaddexp(0, -timid / chosen(timid)).sum() == pytest.approx(1 + np.log(51), rel=0.15)


def test_nor_do_a_sites_own_where_the_federation_has_no_sum():
    own = grid_of(np.linspace(2, 9, 10))[0]
    assert site_temperature(own, federation_means(np.zeros((3, 49)), 0)[0]) == 1


def test_with_one_clear_error_the_losses_stand():
    summed = grid_of(np.r_[np.linspace(1, 2, 50), -1])
    assert (federation_means(summed, 51) == summed / 51).all()
    assert best_temperature(summed[0]) < 0.5


def test_the_bias_is_a_sites_shrunken_class_mix_against_the_federations():
    own, federation = np.array([20, 0]), np.array([300, 100])
    assert np.exp(class_mix_bias(own, federation, 20)) == pytest.approx([35 / 30, 5 / 10])
    assert not class_mix_bias(own, federation, MIX_PRIORS[0]).any()
    assert not class_mix_bias(0 * own, federation, 20).any()
    assert class_mix_bias(federation, federation, 20) == pytest.approx(0, abs=1e-12)
    assert best_prior(np.zeros((3, 49))) == 0
