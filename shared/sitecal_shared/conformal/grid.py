"""The fixed bins in which sites count probabilities and scores, so that counts can be summed."""

import numpy as np

from sitecal_shared.arrays import Floats, Ints

# Right-closed bins, 1/8 wide in logit from −16 to 16, with an overflow bin at each end.
_LOGITS = np.arange(-128, 129) / 8
UPPER_EDGES: Floats = np.append(1 / (1 + np.exp(-_LOGITS)), np.inf)
BINS: int = len(UPPER_EDGES)


def bin_of(probability: Floats) -> Ints:
    """The first bin whose upper edge is at least the value, for an array of any shape."""
    # Comparing with the edges themselves keeps rounding from putting a value above its edge.
    return np.searchsorted(UPPER_EDGES[:-1], probability, side="left").astype(np.int64)
