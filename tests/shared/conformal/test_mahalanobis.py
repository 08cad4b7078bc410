import hashlib

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from sitecal_shared.conformal.mahalanobis import distances, projection, whitener


@pytest.mark.parametrize(
    ("width", "patients", "kept"), [(1024, 5000, 64), (1024, 104, 20), (1024, 0, 1), (8, 500, 8)]
)
def test_projection_is_narrow_and_of_full_rank(width, patients, kept):
    matrix = projection(width, patients, seed=0)
    assert matrix.shape == (width, kept)
    assert np.linalg.matrix_rank(matrix) == kept
    assert np.linalg.norm(matrix, axis=0) == pytest.approx(1, abs=0.1)


def test_projection_is_the_same_on_every_machine():
    digest = hashlib.sha256(projection(192, 200, seed=3).astype("<f8").tobytes()).hexdigest()
    assert digest.startswith("2822c51d71b352df")
    assert not np.allclose(projection(192, 200, seed=3), projection(192, 200, seed=4))


def test_distances_agree_with_scipy():
    rng = np.random.default_rng(0)
    embeddings = rng.normal(size=(100, 48)) @ rng.normal(size=(48, 48))
    embeddings -= embeddings.mean(axis=0)
    basis = projection(48, 100, seed=0)
    narrow = embeddings @ basis
    inverse = np.linalg.inv(np.cov(narrow.T))
    expected = cdist(narrow, np.zeros((1, 20)), "mahalanobis", VI=inverse)[:, 0]
    assert distances(embeddings, basis @ whitener(narrow.T @ narrow, 100)) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("variances", [(0, 0), (5, 0), (5, -1e-9)])
@pytest.mark.parametrize("patients", [0, 1, 30])
def test_a_singular_scatter_gives_finite_distances(variances, patients):
    seen, unseen = distances(np.eye(2), whitener(np.diag(variances).astype(float), patients))
    assert 0 < seen <= unseen < np.inf
