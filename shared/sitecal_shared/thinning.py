"""Which training patients are behind the sums of embeddings.

These sums are by class, so two studies would subtract to a lone patient of a class, however many
of other classes came or went. Once any site's patients differ from an earlier study's, every site
therefore leaves a secret, random part of each class out of them. Everyone still trains.
"""

import numpy as np

from sitecal_shared.arrays import Flags, Floats, Ints
from sitecal_shared.protocol.membership import FEWEST_IN_A_MEAN

# On average, so that a large class falls short of FEWEST_IN_A_MEAN only a few times in a million.
THINNED_OF_A_CLASS = 3 * FEWEST_IN_A_MEAN


def thinning_chances(counts: Ints) -> Floats:
    """For a patient of each class. Two studies differ most at a half."""
    return THINNED_OF_A_CLASS / np.maximum(counts, 2 * THINNED_OF_A_CLASS)


def have_means(counts: Ints, remaining: Ints | None) -> Flags:
    """By class. After thinning, those who were left out must be a crowd too."""
    fewest = counts if remaining is None else np.minimum(remaining, counts - remaining)
    return fewest >= FEWEST_IN_A_MEAN


def left_out_classes(with_means: Flags) -> tuple[int, ...]:
    """Those without a mean, unless that leaves nothing to tell apart. Every sum of embeddings
    leaves them out, or the difference between two sums would be their few patients."""
    return tuple(np.flatnonzero(~with_means).tolist()) if with_means.sum() >= 2 else ()
