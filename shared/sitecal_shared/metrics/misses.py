"""The share of a patient's items or pixels that is missed, as a table that sums over sites."""

import numpy as np

from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.conformal.patients import Decisions, ItemScores, Reason
from sitecal_shared.metrics.detail import Detail
from sitecal_shared.metrics.means import mean_interval
from sitecal_shared.metrics.rates import Estimate
from sitecal_shared.metrics.tables import is_covered

MISS_STEPS = 1000


def item_misses(scores: ItemScores, decisions: Decisions) -> Floats:
    """For each patient with an item that passed the gate under a guarantee."""
    counted = decisions.passed & (decisions.reasons != Reason.NO_GUARANTEE)
    owner = np.unique(scores.patient[counted], return_inverse=True)[1]
    missed = ~is_covered(scores, decisions)[counted]
    return np.asarray(np.bincount(owner, missed) / np.bincount(owner))


def miss_table(shares: Floats) -> Ints:
    """Patients, by their share to the nearest thousandth."""
    return np.bincount(np.rint(shares * MISS_STEPS).astype(np.int64), minlength=MISS_STEPS + 1)


def mean_miss(table: Ints, detail: Detail) -> Estimate | None:
    patients = int(table.sum())
    if patients < detail.fewest:
        return None
    mean, low, high = (value / MISS_STEPS for value in mean_interval(table))
    return detail.estimate(mean, low, high, patients)
