"""The guard's evidence where a site has images and no labels.

A site's own statistics remove whatever sets it apart. That helps if it is style, and harms if it is
the site's class mix. No change of class mix can move the mean of any feature by more than
sqrt(1/p - 1) standard deviations, where p is the rarest class's share in training. Whatever lies
further away differs in style.
"""

import numpy as np

from sitecal_client.adaptation.sample import Sample
from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.conformal.mahalanobis import distances

SHARES = "class_shares"  # in `Pipeline.style`
_DRAWS = 400
# Standard deviations of style that the training sites' own differences account for.
_FAMILIAR = 1


def style_of(counts: Ints) -> dict[str, Floats]:
    return {SHARES: counts[counts > 0] / counts.sum()}


def chance_of_style(sample: Sample, owners: Ints) -> float:
    """Over bootstrap draws of the patients. `owners` numbers the patient of each of the rows."""
    patients, patient = np.unique(owners, return_inverse=True)
    sums = np.zeros((len(patients), sample.means.shape[1]))
    np.add.at(sums, patient, sample.means)
    draws = sample.rng().dirichlet(np.ones(len(patients)), _DRAWS)
    offsets = draws @ sums / (draws @ np.bincount(patient))[:, None]
    # The gate sees only some directions, so each descriptor is also tried alone.
    reach = np.maximum(distances(offsets, sample.source.ood_matrix), np.abs(offsets).max(axis=1))
    by_mix = np.sqrt(1 / sample.source.style[SHARES].min() - 1)
    return float(np.mean(reach > by_mix + _FAMILIAR))
