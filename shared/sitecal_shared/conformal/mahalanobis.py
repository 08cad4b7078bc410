"""Distance from the training patients, measured in a shared random projection.

A full-width covariance would reveal who trained, so sites sum only a narrow one.
"""

import hashlib

import numpy as np

from sitecal_shared.arrays import Floats

MOST_DIMENSIONS = 64
PATIENTS_PER_DIMENSION = 5
_LEAST_RELATIVE_VARIANCE = 1e-6


def projected_width(width: int, patients: int) -> int:
    return max(1, min(MOST_DIMENSIONS, patients // PATIENTS_PER_DIMENSION, width))


def projection(width: int, patients: int, seed: int) -> Floats:
    """width × k. It takes standardised embeddings to coordinates of about unit variance."""
    dimensions = projected_width(width, patients)
    if dimensions == width:
        # The distance is the same in any basis, and a random square one is badly conditioned.
        return np.eye(width)
    # NumPy's generators may change between versions; a hash cannot.
    stream = hashlib.shake_256(f"sitecal projection {seed}".encode()).digest(2 * width * dimensions)
    uniform = (np.frombuffer(stream, dtype="<i2").astype(np.float64) + 0.5) / 2**15
    return np.asarray(uniform.reshape(width, dimensions) * np.sqrt(3 / width))


def whitener(scatter: Floats, patients: float) -> Floats:
    """The inverse square root of the covariance, from Σ z zᵀ over centred, projected patients."""
    variances, axes = np.linalg.eigh((scatter + scatter.T) / (2 * max(patients - 1, 1)))
    if variances[-1] <= 0:
        return np.eye(len(scatter))
    variances = np.maximum(variances, _LEAST_RELATIVE_VARIANCE * variances[-1])
    return np.asarray((axes / np.sqrt(variances)) @ axes.T)


def distances(embeddings: Floats, matrix: Floats) -> Floats:
    """For patient means centred as in the scatter, with `matrix = projection @ whitener`."""
    return np.asarray(np.linalg.norm(embeddings @ matrix, axis=1), dtype=np.float64)
