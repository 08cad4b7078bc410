"""Intervals that resample patients, by the Bayesian bootstrap.

A patient keeps one weight in each draw, however many models and splits they appear in. So
repeating an experiment narrows no interval that rests on the same patients, and the difference
between two figures is paired.
"""

import numpy as np

from sitecal_shared.arrays import Floats
from sitecal_shared.metrics.rates import ERROR_LEVEL, Estimate

MOST_DRAWS = 1000
FEWEST_DRAWS = 200
_MOST_WEIGHTS = 20_000_000


def patient_weights(patients: int, seed: int) -> Floats:
    """Patients × (1 + draws). The first column is all ones, and gives the estimate itself.

    No weight is zero, so no draw loses a rare class or a small hospital.
    """
    draws = int(np.clip(_MOST_WEIGHTS // max(patients, 1), FEWEST_DRAWS, MOST_DRAWS))
    weights = np.random.default_rng(seed).standard_exponential((patients, 1 + draws))
    weights[:, 0] = 1
    return weights


def interval(values: Floats, *, error_level: float = ERROR_LEVEL) -> Estimate | None:
    """From a metric under `patient_weights`. None where the metric is undefined."""
    return _between(values, values, values, error_level)


def share_interval(
    values: Floats, patients: Floats, *, error_level: float = ERROR_LEVEL
) -> Estimate | None:
    """For a share of patients, whose summed weight in each draw is `patients`.

    Resampling 30 patients who are all right would leave no doubt. So each limit allows for one
    more patient, of the kind that is worst for it. For a plain count, that is Clopper-Pearson.
    """
    unseen = np.random.default_rng(0).standard_exponential(len(values))
    kept = patients / (patients + unseen)
    shares = values.clip(0, 1)
    return _between(shares, shares * kept, shares * kept + 1 - kept, error_level)


def recentred(values: Floats) -> Floats:
    """For a metric that noise can only raise, such as ECE, and that resampling raises again."""
    draws = values[1:] - values[1:].mean() + values[0]
    return np.concatenate((values[:1], draws.clip(min=0)))


def gap_between(means: Floats) -> Estimate | None:
    """The highest level's mean minus the lowest's, from levels × (1 + draws).

    The limits hold for every pair of levels at once, so they allow for choosing the extremes.
    """
    first, second = np.triu_indices(len(means), 1)
    if not len(first):
        return None
    differences = means[first] - means[second]
    found, errors = np.abs(differences[:, 0]), differences[:, 1:] - differences[:, :1]
    spread = np.maximum(errors.std(axis=1), np.finfo(np.float64).eps)
    margin = spread * np.quantile((np.abs(errors) / spread[:, None]).max(axis=0), 1 - ERROR_LEVEL)
    low, high = max((found - margin).max(), 0), (found + margin).max()
    return Estimate(value=float(found.max()), low=float(low), high=float(high))


def _between(values: Floats, lows: Floats, highs: Floats, error_level: float) -> Estimate | None:
    value, defined = float(values[0]), 1 + np.flatnonzero(~np.isnan(values[1:]))
    if np.isnan(value) or not len(defined):
        return None
    tail = int(error_level / 2 * (len(defined) + 1))
    rank = max(tail - 1, 0)
    low = np.partition(lows[defined], rank)[rank]
    high = -np.partition(-highs[defined], rank)[rank]
    return Estimate(value=value, low=min(float(low), value), high=max(float(high), value))
