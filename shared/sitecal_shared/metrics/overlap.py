"""How one image's mask agrees with the true one."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sitecal_shared.arrays import Flags, Floats, Ints

IMAGE_MEASURES = ("dice", "iou", "hausdorff", "boundary_f1", "error_overlap")
# Of the image's diagonal: how near two outlines must pass to count as meeting.
TOLERANCE = 0.0075


def compare(mask: Flags, truth: Flags, uncertainty: NDArray[np.uint8]) -> Floats:
    """Each of IMAGE_MEASURES. Two empty masks agree perfectly."""
    overlap = float(dice(*map(np.count_nonzero, (mask & truth, mask, truth))))
    errors = error_overlap(mask != truth, uncertainty)
    return np.array([overlap, overlap / (2 - overlap), *_outlines_compared(mask, truth), errors])


def dice(both: ArrayLike, drawn: ArrayLike, true: ArrayLike) -> Floats:
    """From counts of pixels."""
    sizes = np.add(drawn, true)
    return np.where(sizes > 0, 2 * np.asarray(both) / np.maximum(sizes, 1), 1.0)


def error_overlap(wrong: Flags, uncertainty: NDArray[np.uint8]) -> float:
    """With k wrong pixels, the share of them among the k most uncertain. NaN with none."""
    if not (errors := np.count_nonzero(wrong)):
        return math.nan
    # By rows, since bincount copies its input eight times over.
    everyone, mistaken = np.zeros((2, 256))
    for levels, own in zip(uncertainty, wrong, strict=True):
        everyone += np.bincount(levels, minlength=256)
        mistaken += np.bincount(levels[own], minlength=256)
    taken, caught = (np.append(0, counts[::-1].cumsum()) for counts in (everyone, mistaken))
    return float(np.interp(errors, taken, caught) / errors)  # ties are shared out


def outline(mask: Flags) -> Ints:
    """The row and column of each pixel that borders on one outside. The frame is no border."""
    from scipy.ndimage import binary_erosion  # slow to import, and only a site needs it

    return np.argwhere(mask & ~binary_erosion(mask, border_value=1))


def _outlines_compared(mask: Flags, truth: Flags) -> tuple[float, float]:
    """The Hausdorff distance and the boundary F1, at their worst if an outline is lacking."""
    from scipy.spatial import KDTree

    if np.array_equal(mask, truth):
        return 0, 1
    drawn, true, diagonal = outline(mask), outline(truth), math.hypot(*mask.shape)
    if not (len(drawn) and len(true)):
        return diagonal, 0
    gaps = [np.asarray(KDTree(to).query(of)[0]) for of, to in ((drawn, true), (true, drawn))]
    precision, recall = (float(np.mean(gap <= max(TOLERANCE * diagonal, 1))) for gap in gaps)
    f1 = 2 * precision * recall / (precision + recall) if precision else 0
    return max(gap.max() for gap in gaps), f1
