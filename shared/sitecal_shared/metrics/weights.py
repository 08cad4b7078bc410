"""Sums and means under a matrix of weights, patients × draws."""

import numpy as np

from sitecal_shared.arrays import Flags, Floats, Ints


def ratio(above: Floats, below: Floats) -> Floats:
    """NaN where there is nothing below."""
    undefined = np.full(np.broadcast_shapes(np.shape(above), np.shape(below)), np.nan)
    return np.asarray(np.divide(above, below, out=undefined, where=below > 0))


def weighted_mean(values: Floats | Flags, weights: Floats) -> Floats:
    return ratio(values.astype(np.float64) @ weights, np.ones(len(weights)) @ weights)


def mean_of_defined(values: Floats) -> Floats:
    """Over the first axis, leaving out NaN."""
    return ratio(np.nansum(values, axis=0), np.sum(~np.isnan(values), axis=0))


def group_sums(
    groups: Ints,
    count: int,
    weights: Floats,
    values: Floats | Flags | None = None,
    patients: Ints | None = None,
) -> Floats:
    """Groups × draws: each group's weighted sum of values, or of ones. Group -1 is left out.

    `patients` gives each value's row of the weights, where that is not its own place.
    """
    from scipy.sparse import csr_array  # slow to import, and only evaluation needs it

    values = np.ones(len(groups)) if values is None else values.astype(np.float64, copy=False)
    rows = np.flatnonzero((groups >= 0) & (values != 0))
    rows = rows[np.argsort(groups[rows], kind="stable")]
    starts = np.searchsorted(groups[rows], np.arange(count + 1))
    cells = values[rows], rows if patients is None else patients[rows], starts
    return np.asarray(csr_array(cells, shape=(count, len(weights))) @ weights)
