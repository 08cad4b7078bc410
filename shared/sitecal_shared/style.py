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
PATIENTS_PER_PROBE = 10
_NEGLIGIBLE = 1e-9


@dataclass(frozen=True)
class StyleSpace:
    """In standardised coordinates."""

    classes: Ints  # those with enough training patients to have a mean
    class_means: Floats  # a row for each of them
    # The covariance within a class and site is factors·factorsᵀ + remainder·I.
    factors: Floats  # width × rank, orthogonal
    remainder: Floats  # one number
    # Between sites. Class means do not differ along these.
    directions: Floats  # width × styles, orthonormal
    variances: Floats

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        return cls(**arrays)

    @property
    def centre(self) -> Floats:
        return np.asarray(self.class_means.mean(axis=0))

    def covariance_times(self, columns: Floats) -> Floats:
        return self.factors @ (self.factors.T @ columns) + self.remainder * columns

    def spectrum(self, isotropy: float = 0) -> Floats:
        """The covariance's eigenvalues, the factors' first, drawn this far towards their mean."""
        width, rank = self.factors.shape
        own = np.pad((self.factors**2).sum(axis=0), (0, width - rank)) + self.remainder
        return np.asarray((1 - isotropy) * own + isotropy * own.mean())

    def rescaled(self, columns: Floats, gains: Floats) -> Floats:
        """Multiplied along each of the covariance's axes, in the order of `spectrum`."""
        axes = self.factors / np.linalg.norm(self.factors, axis=0)
        extra = gains[: axes.shape[1], None] - gains[-1]
        return np.asarray(gains[-1] * columns + axes @ (extra * (axes.T @ columns)))


def site_offset(embeddings: Floats, labels: Ints, class_means: Floats) -> Floats:
    """How a site's patients differ from others of their class. Blind to labels, a site's class
    mix would pass for its style."""
    residual = (embeddings - class_means[labels]).sum(axis=0)
    return np.asarray(residual / (len(labels) + SHRINKAGE_PATIENTS))


def most_columns(classes: int) -> int:
    """Of the embedding's width, in all of a `StyleSpace`."""
    return 2 * classes + WIDEST_SKETCH + MOST_STYLES


def sketch_width(width: int, sites: int) -> int:
    return min(width, sites, WIDEST_SKETCH)


def sketch_basis(width: int, sites: int, seed: int) -> Floats:
    """Sites sum o(oᵀΩ) for this Ω in place of ooᵀ, which grows with the square of the width.

    Up to 32 sites, the covariance's rank is below Ω's and nothing is lost.
    """
    rng = np.random.default_rng(seed)
    return np.linalg.qr(rng.standard_normal((width, sketch_width(width, sites)))).Q


def probes(class_means: Floats, patients: int, seed: int) -> Floats:
    """The Ω for patients' residuals. It spans the class means, where the covariance matters most,
    and is far too narrow to give away the span of the patients themselves."""
    shape = class_means.shape[1], min(WIDEST_SKETCH, patients // PATIENTS_PER_PROBE)
    return np.linalg.qr(np.c_[class_means.T, np.random.default_rng(seed).standard_normal(shape)]).Q


def within_classes(product: Floats, basis: Floats, trace: float) -> tuple[Floats, Floats]:
    """`StyleSpace.factors` and `remainder`, from the covariance's product with `basis`."""
    axes, variances = _principal(_root(product, basis))
    # Standardised tiles have unit variance, so this floor is far below any real spread.
    remainder = max((trace - variances.sum()) / len(basis), 1e-6)
    return axes * np.sqrt(variances), np.array([remainder])


def between_sites(
    *, offset_sum: Floats, sketch: Floats, basis: Floats, sites: int, class_means: Floats
) -> tuple[Floats, Floats]:
    """`StyleSpace.directions` and `variances`: the offsets' main axes, clear of the class means so
    that no change of style can turn one class into another."""
    product = (sketch - np.outer(offset_sum, offset_sum @ basis) / sites) / (sites - 1)
    root = _root(product, basis)
    content, _ = _principal((class_means - class_means.mean(axis=0)).T)
    directions, variances = _principal(root - content @ (content.T @ root))
    styles = min(sites - 1, MOST_STYLES)
    return directions[:, :styles], variances[:styles]


def _root(product: Floats, basis: Floats) -> Floats:
    """Nyström's method: R such that RRᵀ has the given product with `basis`."""
    core, rotation = np.linalg.eigh(basis.T @ product)
    kept = core > max(core.max(), 1) * _NEGLIGIBLE
    return np.asarray(product @ rotation[:, kept] / np.sqrt(core[kept]))


def _principal(root: Floats) -> tuple[Floats, Floats]:
    axes, spreads, _ = np.linalg.svd(root, full_matrices=False)
    kept = spreads**2 > _NEGLIGIBLE
    return axes[:, kept], spreads[kept] ** 2
