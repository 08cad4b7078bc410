"""What a federation knows of its patients' mean embeddings: where each class lies, how patients
of one class and site vary, and how sites differ whatever their class mix."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sitecal_shared.arrays import Floats, Ints

MOST_STYLES = 8
WIDEST_SKETCH = 32
SHRINKAGE_PATIENTS = 3
# A new site's offset lies largely where the training patients vary least, so classes are told
# apart by a covariance that is drawn this far towards a sphere.
ISOTROPY = 0.7
_NEGLIGIBLE = 1e-9
# Standardised tiles have unit variance, so this is far below any real spread.
_LEAST_VARIANCE = 1e-4


@dataclass(frozen=True)
class StyleSpace:
    """In standardised coordinates."""

    classes: Ints  # those with enough training patients to have a mean
    class_means: Floats  # a row for each of them
    # Within a class and site.
    axes: Floats  # width × axes: they tell the classes apart, with unit covariance
    spread: Floats  # one number: the variance, summed over the width
    # Between sites. Class means do not differ along these.
    directions: Floats  # width × styles, orthonormal
    variances: Floats

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        return cls(**arrays)

    @property
    def centre(self) -> Floats:
        return np.asarray(self.class_means.mean(axis=0))


def site_offset(embeddings: Floats, labels: Ints, weights: Floats, class_means: Floats) -> Floats:
    """How a site's patients differ from others of their class. Blind to labels, a site's class
    mix would pass for its style."""
    residual = (weights[:, None] * (embeddings - class_means[labels])).sum(axis=0)
    return np.asarray(residual / (weights.sum() + SHRINKAGE_PATIENTS))


def most_columns(classes: int) -> int:
    """Of the embedding's width, in all of a `StyleSpace`."""
    return 2 * classes + MOST_STYLES


def sketch_width(width: int, sites: int) -> int:
    return min(width, sites, WIDEST_SKETCH)


def sketch_basis(width: int, sites: int, seed: int) -> Floats:
    """Sites sum o(oᵀΩ) for this Ω in place of ooᵀ, which grows with the square of the width.

    Up to 32 sites, the covariance's rank is below Ω's and nothing is lost.
    """
    rng = np.random.default_rng(seed)
    return np.linalg.qr(rng.standard_normal((width, sketch_width(width, sites)))).Q


def probes(class_means: Floats, gate_projection: Floats) -> Floats:
    """Orthonormal directions in which sites sum their patients' scatter. A wider summary would
    reveal who trained, so these add only the class means to what the gate has summed already."""
    return np.linalg.qr(np.c_[class_means.T, gate_projection]).Q


def class_axes(class_means: Floats, basis: Floats, covariance: Floats, spread: float) -> Floats:
    """`StyleSpace.axes`, from the covariance within classes along `basis`."""
    identity = np.eye(len(covariance))
    covariance = covariance + _LEAST_VARIANCE * identity
    shrunk = (1 - ISOTROPY) * covariance + ISOTROPY * spread / len(basis) * identity
    directions, _ = _principal(np.asarray(np.linalg.solve(shrunk, basis.T @ _content(class_means))))
    variances, rotation = np.linalg.eigh(directions.T @ covariance @ directions)
    return np.asarray(basis @ directions @ rotation / np.sqrt(variances))


def between_sites(
    *, offset_sum: Floats, sketch: Floats, basis: Floats, sites: int, class_means: Floats
) -> tuple[Floats, Floats]:
    """`StyleSpace.directions` and `variances`: the offsets' main axes, clear of the class means so
    that no change of style can turn one class into another."""
    product = (sketch - np.outer(offset_sum, offset_sum @ basis) / sites) / (sites - 1)
    root = _root(product, basis)
    content = _content(class_means)
    directions, variances = _principal(root - content @ (content.T @ root))
    styles = min(sites - 1, MOST_STYLES)
    return directions[:, :styles], variances[:styles]


def _content(class_means: Floats) -> Floats:
    return _principal((class_means - class_means.mean(axis=0)).T)[0]


def _root(product: Floats, basis: Floats) -> Floats:
    """Nyström's method: R such that RRᵀ has the given product with `basis`."""
    core, rotation = np.linalg.eigh(basis.T @ product)
    kept = core > max(core.max(), 1) * _NEGLIGIBLE
    return np.asarray(product @ rotation[:, kept] / np.sqrt(core[kept]))


def _principal(root: Floats) -> tuple[Floats, Floats]:
    axes, spreads, _ = np.linalg.svd(root, full_matrices=False)
    kept = spreads**2 > _NEGLIGIBLE
    return axes[:, kept], spreads[kept] ** 2
