"""What sites and the coordinator both know about eliminating ambiguous tiles."""

import math

import numpy as np

from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.protocol.membership import FEWEST_IN_A_MEAN
from sitecal_shared.record import Record
from sitecal_shared.settings.elimination import EliminationSettings

PROXY_HIDDEN = 64
# For entropy as a share of its largest value, which crowds at both ends.
CUTOFFS = (1 / (1 + np.exp(-np.linspace(-12, 12, 1023)))).astype(np.float32)


class Trial(Record):
    share: float
    dropped: float  # of a site's tuning tiles, with sites weighed by their tuning patients
    tuning_loss: float


class EliminationResults(Record):
    share: float  # 0 where every tile is kept
    dropped: float | None  # as in `Trial`; None without tuning patients
    trials: tuple[Trial, ...] = ()
    fitted: bool = True  # not without two classes of 11 training patients
    retrained: bool = False


def balancing_weights(counts: Ints) -> Floats:
    """A patient's weight by class: classes count equally, and the mean over patients is 1.

    A class under 11 patients has none, or each of them would stand out from the sums.
    """
    common = counts >= FEWEST_IN_A_MEAN
    return np.where(common, counts.sum() / np.maximum(common.sum() * counts, 1), 0.0)


def proxy_layers(settings: EliminationSettings, width: int, classes: int) -> list[tuple[int, int]]:
    """The shape of each, with its biases as the last row."""
    if settings.proxy == "linear":
        return [(width + 1, classes)]
    return [(width + 1, PROXY_HIDDEN), (PROXY_HIDDEN + 1, classes)]


def largest_shape(settings: EliminationSettings, width: int, classes: int) -> tuple[int, ...]:
    """Of a filter's parameters: the proxy's weights, or the centres before any are merged."""
    if settings.method == "clusters":
        return (settings.clusters or 2 * classes, width)
    return (sum(map(math.prod, proxy_layers(settings, width, classes))),)
