"""Means and their intervals, from a histogram over the values 0, 1, 2 and so on."""

import math

import numpy as np

from sitecal_shared.arrays import Ints
from sitecal_shared.metrics.rates import ERROR_LEVEL, clopper_pearson


def mean_interval(histogram: Ints, error_level: float = ERROR_LEVEL) -> tuple[float, float, float]:
    """The mean and its limits: Clopper-Pearson's where values are 0 or 1, otherwise Student's."""
    from scipy.special import stdtrit  # slow to import, and only evaluation needs it

    patients, values = int(histogram.sum()), np.arange(len(histogram))
    mean = float(histogram @ values) / patients
    if len(histogram) == 2:
        return mean, *clopper_pearson(int(histogram[1]), patients, error_level)
    freedom = max(patients - 1, 1)
    variance = float(histogram @ (values - mean) ** 2) / freedom
    t = float(stdtrit(freedom, 1 - error_level / 2))
    # The second term, like Wilson's, leaves room for doubt when every set has the same size.
    margin = t * math.sqrt(variance / patients + (t / patients) ** 2)
    return mean, max(mean - margin, 0), min(mean + margin, len(histogram) - 1)
