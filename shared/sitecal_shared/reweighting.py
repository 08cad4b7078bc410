"""Which training patients are behind the sums of embeddings, and with what weight.

These sums are by class, so two studies would subtract to a lone patient of a class, however many
of other classes came or went. Once any site's patients differ from an earlier study's, each
patient therefore counts a secret, random amount more or less than once. Training is not weighted.
"""

import numpy as np

from sitecal_shared.arrays import Flags, Floats, Ints
from sitecal_shared.protocol.membership import FEWEST_IN_A_MEAN

# A smaller class would need such unequal weights that its sum described only a few patients.
FEWEST_TO_REWEIGHT = 2 * FEWEST_IN_A_MEAN


def weight_deviations(counts: Ints) -> Floats:
    """By class: enough to change its sum as much as FEWEST_IN_A_MEAN more patients would."""
    return np.sqrt(FEWEST_IN_A_MEAN / np.maximum(counts, FEWEST_TO_REWEIGHT))


def have_means(counts: Ints, *, reweighted: bool) -> Flags:
    return counts >= (FEWEST_TO_REWEIGHT if reweighted else FEWEST_IN_A_MEAN)


def left_out_classes(with_means: Flags) -> tuple[int, ...]:
    """Those without a mean, unless that leaves nothing to tell apart. Every sum of embeddings
    leaves them out, or the difference between two sums would be their few patients."""
    return tuple(np.flatnonzero(~with_means).tolist()) if with_means.sum() >= 2 else ()
