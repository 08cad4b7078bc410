"""Intervals that resample patients, by the Bayesian bootstrap.

A patient keeps one weight in each draw, however many models and splits they appear in. So
repeating an experiment narrows no interval that rests on the same patients, and the difference
between two figures is paired.
"""

from functools import cache
from statistics import NormalDist

import numpy as np

from sitecal_shared.arrays import Floats
from sitecal_shared.metrics.rates import ERROR_LEVEL, Estimate
from sitecal_shared.metrics.weights import ratio
from sitecal_shared.seeds import derived_seed

MOST_DRAWS = 1000
FEWEST_DRAWS = 200
_MOST_WEIGHTS = 20_000_000
_NORMAL = NormalDist().inv_cdf(1 - ERROR_LEVEL / 2)


def patient_weights(patients: int, seed: int) -> Floats:
    """Patients × (1 + draws). The first column is all ones, and gives the estimate itself.

    No weight is zero, so no draw loses a rare class or a small hospital.
    """
    draws = int(np.clip(_MOST_WEIGHTS // max(patients, 1), FEWEST_DRAWS, MOST_DRAWS))
    weights = np.random.default_rng(seed).standard_exponential((patients, 1 + draws))
    weights[:, 0] = 1
    return weights


def interval(values: Floats, *, error_level: float = ERROR_LEVEL) -> Estimate | None:
    """From a metric under `patient_weights`. None where the metric is undefined.

    Where the estimate and all its draws stay above 0, or below 1, so do the limits.
    """
    defined = values[~np.isnan(values)]
    least = 0 if (defined >= 0).all() else -np.inf
    most = 1 if (defined <= 1).all() else np.inf
    more = (values + _one_more_patient(values)).clip(least, most)
    return _between(values, np.minimum(values, more), np.maximum(values, more), error_level)


def difference_interval(values: Floats, *, least_error: float = 0) -> Estimate | None:
    """For a paired difference. It is never narrower than the normal interval.

    `least_error` is a standard error known from elsewhere, such as from repeats.
    """
    unseen = np.abs(_one_more_patient(values))
    if (found := _between(values, values - unseen, values + unseen, ERROR_LEVEL)) is None:
        return None
    margin = _NORMAL * max(float(np.nanstd(values[1:])), least_error)
    low, high = min(found.low, found.value - margin), max(found.high, found.value + margin)
    return Estimate(value=found.value, low=low, high=high)


def _one_more_patient(values: Floats) -> Floats:
    """What one more of the patients who sway a metric would add to each draw.

    Where few patients sway it, resampling them understates the doubt: no weight is zero, so one
    patient on whom two models disagree would favour the same model in every draw.
    If k patients each add a, the draws have variance ka² and third moment 2ka³, which gives a.
    For a count of disagreements, allowing for one more is the exact sign test.
    """
    draws = values[1:][~np.isnan(values[1:])]
    deviations = draws - draws.mean() if len(draws) else draws
    squares = deviations * deviations
    sway = squares @ deviations / (2 * squares.sum()) if squares.any() else 0
    return sway * _unseen_weights(len(values))


@cache
def _unseen_weights(count: int) -> Floats:
    return np.random.default_rng(derived_seed(0, "unseen patient")).standard_exponential(count)


def share_interval(
    values: Floats, patients: Floats, *, error_level: float = ERROR_LEVEL
) -> Estimate | None:
    """For a share of patients, whose summed weight in each draw is `patients`.

    Resampling 30 patients who are all right would leave no doubt. So each limit allows for one
    more patient, of the kind that is worst for it. For a plain count, that is Clopper-Pearson.
    """
    return _between(values.clip(0, 1), *_with_one_more(values, patients), error_level)


def reduction_interval(
    shares: Floats, patients: float, baseline: Floats, baseline_patients: float
) -> Estimate | None:
    """For 1 − share ÷ baseline, where each is a share as in `share_interval`."""
    fewer, more = _with_one_more(shares, patients)
    higher = _with_one_more(baseline, baseline_patients)[1]
    values = 1 - ratio(shares.clip(0, 1), baseline)
    return _between(values, 1 - ratio(more, baseline), 1 - ratio(fewer, higher), ERROR_LEVEL)


def _with_one_more(values: Floats, patients: Floats | float) -> tuple[Floats, Floats]:
    """A share's draws with one more patient who does not count, and with one who does."""
    kept = patients / (patients + _unseen_weights(len(values)))
    fewer = values.clip(0, 1) * kept
    return fewer, fewer + 1 - kept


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
