"""A site's temperature and class-mix bias, chosen on fixed grids so that losses can be summed."""

import math

import numpy as np

from sitecal_shared.arrays import Floats, Ints

TEMPERATURES = 2.0 ** (np.arange(-24, 25) / 8)
# The federation's class mix counts as this many of a site's patients. The first gives no bias.
MIX_PRIORS = (math.inf, 80, 20)
GRID = (len(MIX_PRIORS), len(TEMPERATURES))

# A site weighs the federation's losses as this many patients of its own. Alone, a few tuning
# patients who all happen to be right would choose the coldest temperature on the grid.
FEDERATION_PATIENTS = 100


def class_mix_bias(own_counts: Ints, federation_counts: Ints, prior: float) -> Floats:
    """The log of how much commoner each class is at this site, among training patients."""
    mix = np.maximum(federation_counts, 1) / federation_counts.sum()
    return np.asarray(np.log1p(own_counts / (prior * mix)) - np.log1p(own_counts.sum() / prior))


def federation_means(summed_losses: Floats, patients: int) -> Floats:
    """The grid's mean losses, as sites are to weigh them.

    Where every patient is right, the loss falls all the way to the coldest temperature, at which
    probabilities round to 0 and sets can no longer be told apart. Yet n patients cannot show that
    errors are rarer than 1 in n, so temperatures below 1 that would claim it count as the worst.
    """
    patients = max(patients, 1)
    means, one_error = summed_losses / patients, (1 + math.log(patients)) / patients
    unsupported = (means.min(axis=0) < one_error) & (TEMPERATURES < 1)
    return np.where(unsupported, means.max() + 1, means) if unsupported[0] else means


def best_prior(losses: Floats) -> int:
    """A row of the grid. Ties go to the weaker bias."""
    return int(losses.min(axis=1).argmin())


def best_temperature(losses: Floats) -> float:
    """Ties go to the temperature nearest 1, which is also the choice without any patient."""
    best = TEMPERATURES[losses == losses.min()]
    return float(best[np.abs(np.log(best)).argmin()])


def site_temperature(summed_losses: Floats, federation: Floats) -> float:
    return best_temperature(summed_losses + FEDERATION_PATIENTS * federation)
