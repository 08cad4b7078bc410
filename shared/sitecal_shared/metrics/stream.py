"""How steady adaptation is over a stream, from each update's accuracy on the same patients."""

import numpy as np

from sitecal_shared.arrays import Floats

BATCH, MOST_BATCHES = 8, 7
SETTLED_WITHIN = 0.02  # of the last update's accuracy


def batches_to_settle(accuracies: Floats) -> int:
    """How many the adapter had seen when its accuracy came near the last one's for good."""
    far = np.abs(accuracies - accuracies[-1]) > SETTLED_WITHIN + 1e-9
    return int(np.flatnonzero(far).max(initial=-1)) + 1


def swing(accuracies: Floats) -> float:
    """The standard deviation of accuracy between updates. NaN with fewer than two."""
    return float(accuracies[1:].std(ddof=1)) if len(accuracies) > 2 else np.nan
