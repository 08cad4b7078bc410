"""The guard's evidence where a site has no labels."""

import numpy as np
from scipy.special import ndtr, softmax

from sitecal_client.adaptation.sample import Sample
from sitecal_shared.arrays import Floats

_DRAWS = 128


def chance_of_gain(sample: Sample, adapted: Floats) -> float:
    """That the adapted probabilities get more of the sample right than the source's.

    Each class mix that the site may have implies other labels. A change that pays under only some
    of them, as where one class could pass for two, gets a low chance.
    """
    mixture, classes = sample.mixture, sample.space.classes
    before, after = sample.unadapted.argmax(axis=1), adapted.argmax(axis=1)
    changed = (before != after) & np.isin(before, classes) & np.isin(after, classes)
    if not changed.any():
        return 0.5
    draws = mixture.draws.take(sample.rng().choice(len(mixture.weights), _DRAWS, p=mixture.weights))
    # The cloud and the head each have half a say. Alone, the cloud favours whatever resembles it.
    by_head = sample.recentred[changed] + np.log(draws.mixes)[:, None]
    labels = softmax((mixture.cloud.take(changed).log_joint(draws) + by_head) / 2, axis=2)
    each = np.arange(changed.sum())
    lost, won = (labels[:, each, classes.searchsorted(said[changed])] for said in (before, after))
    variance = (won + lost - (won - lost) ** 2).sum(axis=1)
    return float(ndtr((won - lost).sum(axis=1) / np.sqrt(variance + 1e-9)).mean())
