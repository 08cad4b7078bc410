"""The directions in which sites' embeddings differ, whatever their class mix."""

from dataclasses import dataclass

import numpy as np

from sitecal_shared.arrays import Floats, Ints

MOST_STYLES = 8
WIDEST_SKETCH = 32
SHRINKAGE_PATIENTS = 3


@dataclass(frozen=True)
class StyleSpace:
    centre: Floats
    directions: Floats  # width × styles, orthonormal
    variances: Floats  # between sites, along each direction


def site_offset(embeddings: Floats, labels: Ints, class_means: Floats) -> Floats:
    """How a site's patients differ from others of their class. Blind to labels, a site's class
    mix would pass for its style."""
    residual = (embeddings - class_means[labels]).sum(axis=0)
    return np.asarray(residual / (len(labels) + SHRINKAGE_PATIENTS))


def sketch_width(width: int, sites: int) -> int:
    return min(width, sites, WIDEST_SKETCH)


def sketch_basis(width: int, sites: int, seed: int) -> Floats:
    """Sites sum o(oᵀΩ) for this Ω in place of ooᵀ, which grows with the square of the width.

    Up to 32 sites, the covariance's rank is below Ω's and nothing is lost.
    """
    rng = np.random.default_rng(seed)
    return np.linalg.qr(rng.standard_normal((width, sketch_width(width, sites)))).Q


def style_space(
    *, centre: Floats, offset_sum: Floats, sketch: Floats, basis: Floats, sites: int
) -> StyleSpace | None:
    """The top eigenvectors of the offsets' covariance, by Nyström's method."""
    product = (sketch - np.outer(offset_sum, offset_sum @ basis) / sites) / (sites - 1)
    core, rotation = np.linalg.eigh(basis.T @ product)
    kept = core > max(core.max() * 1e-9, 1e-12)
    if not kept.any():
        return None
    root = product @ rotation[:, kept] / np.sqrt(core[kept])
    directions, spreads, _ = np.linalg.svd(root, full_matrices=False)
    styles = min(sites - 1, MOST_STYLES)
    return StyleSpace(centre, directions[:, :styles], spreads[:styles] ** 2)


def most_columns(classes: int) -> int:
    return 2 * classes + WIDEST_SKETCH + MOST_STYLES
