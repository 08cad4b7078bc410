"""The guard's evidence where a site has no labels."""

from statistics import median

import numpy as np
from scipy.special import ndtr, softmax

from sitecal_client.adaptation.mixture import Mixture
from sitecal_client.adaptation.sample import Sample
from sitecal_shared.arrays import Flags, Floats, Ints

_DRAWS = 128
_UNKNOWN = 0.5


def chance_of_gain(sample: Sample, adapted: Floats) -> float:
    """That the adapted probabilities get more of the sample right than the source's.

    Each class mix that the site may have implies other labels. A change that pays under only some
    of them, as where one class could pass for two, gets a low chance.
    """
    before, after = sample.unadapted.argmax(axis=1), adapted.argmax(axis=1)
    classes = sample.space.classes
    changed = (before != after) & np.isin(before, classes) & np.isin(after, classes)
    if not changed.any():
        return _UNKNOWN
    old, new = (classes.searchsorted(said[changed]) for said in (before, after))
    # One class can pass for several faint ones, and they for one, so the less sure view counts.
    views = sample.mixture, sample.fitted(fading=False)
    chance = median([_UNKNOWN, *(_chance(sample, view, changed, old, new) for view in views)])
    return min(chance, _UNKNOWN) if _stakes_too_much(sample, before, after) else chance


def _chance(sample: Sample, mixture: Mixture, changed: Flags, old: Ints, new: Ints) -> float:
    """`old` and `new` are the changed patients' predictions, among the space's classes."""
    draws = mixture.draws.take(sample.rng().choice(len(mixture.weights), _DRAWS, p=mixture.weights))
    # The cloud and the head each have half a say. Alone, the cloud favours whatever resembles it.
    by_head = sample.recentred[changed] + np.log(draws.mixes)[:, None]
    labels = softmax((mixture.cloud.take(changed).log_joint(draws) + by_head) / 2, axis=2)
    each = np.arange(changed.sum())
    lost, won = labels[:, each, old], labels[:, each, new]
    variance = (won + lost - (won - lost) ** 2).sum(axis=1)
    return float(ndtr((won - lost).sum(axis=1) / np.sqrt(variance + 1e-9)).mean())


def _stakes_too_much(sample: Sample, before: Ints, after: Ints) -> bool:
    """By the accuracy that would be lost if the site had no style after all.

    The more classes there are, the more ways the variety within one can pass for several others,
    and the less a cloud's shape is trusted to overrule the head.
    """
    labels, each = sample.unadapted_under(sample.styleless_mixes[-1]), np.arange(len(before))
    loss = (labels[each, before] - labels[each, after]).mean()
    return bool(loss > 1 / (len(sample.space.classes) - 1))
