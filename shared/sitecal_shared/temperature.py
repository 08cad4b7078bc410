"""Temperature scaling on a fixed grid, so that sites can sum their losses."""

import numpy as np

from sitecal_shared.arrays import Floats

TEMPERATURES = 2.0 ** (np.arange(-24, 25) / 8)

# A site weighs the federation's losses as this many patients of its own. Alone, a few tuning
# patients who all happen to be right would choose the coldest temperature on the grid.
FEDERATION_PATIENTS = 100


def best_temperature(losses: Floats) -> float:
    """Ties go to the temperature nearest 1, which is also the choice without any patient."""
    best = TEMPERATURES[losses == losses.min()]
    return float(best[np.abs(np.log(best)).argmin()])


def site_temperature(summed_losses: Floats, federation_means: Floats) -> float:
    return best_temperature(summed_losses + FEDERATION_PATIENTS * federation_means)
