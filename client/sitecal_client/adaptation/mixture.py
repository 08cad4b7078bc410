"""Tell a site's style from its class mix.

A patient's mean embedding is taken to be their class's mean, plus the site's offset, plus noise.
The site's own mean then fits any mix, with an offset to match. Two things decide between mixes:
the shape of the site's cloud of patients, which no offset changes, and how small an offset each
mix needs. Where neither can tell, the mixes stay equally likely.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from sitecal_shared.arrays import Flags, Floats, Ints
from sitecal_shared.style import StyleSpace

# Below 1, since many hospitals lack a class.
MIX_CONCENTRATION = 0.5
# Real offsets are far from Gaussian, so their size counts as evidence in half of their dimensions,
# and at most this many.
MOST_OFFSET_DIMENSIONS = 48
# Nor are real clouds, and with many patients or classes a small misfit would outweigh all else.
MOST_EFFECTIVE_PATIENTS = 200
MOST_EFFECTIVE_AXES = 6
# Style also shrinks or swells a cloud. Without this, a narrow cloud would pass for one class.
ZOOM_SPREAD = 0.25
# Classes lie closer at a new site, while each stays as wide. That too would pass for one class.
USUAL_CONTRAST, CONTRAST_SPREAD = 0.85, 0.2

_DRAWS, _BLOCK = 1024, 32
_CLIMBERS, _CLIMBS, _CLIMBS_KEPT = 8, 25, (1, 4, 25)
_SMALLEST_SHARE = 1e-6


class Draws(NamedTuple):
    """Guesses at a site."""

    mixes: Floats  # draws × classes
    zooms: Floats  # what the site's cloud must be enlarged by to match the federation's
    contrasts: Floats  # how far apart its classes then lie, as a share of the federation's distance

    def take(self, chosen: Ints) -> "Draws":
        return Draws(*(each[chosen] for each in self))


@dataclass(frozen=True)
class Cloud:
    """Patients about their site's mean, on axes that make each class a unit sphere."""

    patients: Floats  # patients × axes
    classes: Floats  # classes × axes
    allowed: Floats  # patients × classes: 0, or -inf where a label rules the class out

    def take(self, chosen: Flags) -> "Cloud":
        return Cloud(self.patients[chosen], self.classes, self.allowed[chosen])

    def log_likelihoods(self, draws: Draws) -> Floats:
        blocks = np.array_split(np.arange(len(draws.zooms)), -(-len(draws.zooms) // _BLOCK))
        fits = [_log_sums(self.log_joint(draws.take(b))).sum(axis=1) for b in blocks]
        spread = draws.zooms**2 * (self.patients**2).sum() / 2
        return np.asarray(np.concatenate(fits) - spread + self.patients.size * np.log(draws.zooms))

    def climbed(self, draws: Draws) -> Draws:
        """One step of expectation-maximisation."""
        memberships = softmax(self.log_joint(draws), axis=2)
        spread = (self.patients**2).sum() + 1e-9
        agreement = (memberships * (self.patients @ self.classes.T)).sum(axis=(1, 2))
        agreement *= draws.contrasts
        zooms = (agreement + np.sqrt(agreement**2 + 4 * spread * self.patients.size)) / (2 * spread)
        zooms = zooms.clip(np.exp(-2 * ZOOM_SPREAD), np.exp(2 * ZOOM_SPREAD))
        return Draws(_floored(memberships.mean(axis=1)), zooms, draws.contrasts)

    def log_joint(self, draws: Draws) -> Floats:
        """draws × patients × classes, up to a constant for each draw and patient."""
        centres = self.classes - (draws.mixes @ self.classes)[:, None]
        centres *= draws.contrasts[:, None, None]
        own = np.log(draws.mixes) - (centres**2).sum(axis=2) / 2
        reach = draws.zooms[:, None, None] * centres.swapaxes(1, 2)
        return np.asarray(self.patients @ reach + own[:, None] + self.allowed)


@dataclass(frozen=True)
class Mixture:
    """What a site may be like, over the classes of a `StyleSpace`."""

    cloud: Cloud
    draws: Draws
    weights: Floats  # each draw's posterior probability
    mix: Floats  # posterior means
    offset: Floats


def fit_mixture(
    means: Floats,
    labels: Ints,
    guesses: Floats,
    space: StyleSpace,
    rng: np.random.Generator,
    *,
    fading: bool = True,
) -> Mixture:
    """`labels` are positions in `space.classes`, or negative. `guesses` are mixes to try.

    Without `fading`, the site's classes are taken to be as distinct as the federation's.
    """
    patients, classes = len(means), len(space.classes)
    cloud = _cloud(means, labels, space)
    axis_weight = min(1, MOST_EFFECTIVE_AXES / (classes - 1))
    trust = min(1, MOST_EFFECTIVE_PATIENTS / patients) * axis_weight
    dimensions = min(means.shape[1] / 2, MOST_OFFSET_DIMENSIONS)
    from_classes = means.mean(axis=0) - space.class_means
    products = from_classes @ from_classes.T * patients / max(space.spread.item(), 1e-9)

    def sizes(mixes: Floats) -> Floats:
        """Of the offset that each mix needs, as a multiple of what chance would give."""
        return np.asarray(((mixes @ products) * mixes).sum(axis=1).clip(0))

    def log_likelihoods(draws: Draws) -> Floats:
        shape = trust * cloud.log_likelihoods(draws)
        # Student's form, since the scale of offsets is itself unknown.
        return np.asarray(shape - dimensions / 2 * np.log1p(sizes(draws.mixes)))

    # Less among many classes, where the variety within one would pass for several faint ones.
    fade = fading * axis_weight
    drawn = Draws(
        _floored(rng.dirichlet(np.full(classes, MIX_CONCENTRATION), _DRAWS)),
        rng.lognormal(0, ZOOM_SPREAD, _DRAWS),
        rng.lognormal(np.log(USUAL_CONTRAST), CONTRAST_SPREAD, _DRAWS) ** fade,
    )
    ones = np.ones(len(guesses))
    guessed = Draws(_floored(guesses), ones, ones * USUAL_CONTRAST**fade)
    scores = log_likelihoods(drawn)
    peaks = _peaks(cloud, guessed, drawn.take(np.argsort(-scores)[:_CLIMBERS]))
    # They were not drawn from the prior, so together they count for only a few draws.
    prior = np.log(_CLIMBERS / len(peaks.zooms)) - (np.log(peaks.zooms) / ZOOM_SPREAD) ** 2 / 2
    draws, weights = _joined([drawn, peaks]), softmax(np.r_[scores, log_likelihoods(peaks) + prior])

    mix = weights @ draws.mixes
    return Mixture(cloud, draws, weights, mix, _offset(means, mix, space))


def counted_mixture(means: Floats, labels: Ints, space: StyleSpace) -> Mixture:
    """Where every patient has a label. A negative one is of a class that the space lacks."""
    known = labels >= 0
    counts = np.bincount(labels[known], minlength=len(space.classes))
    draws = Draws(_floored(counts[None] / known.sum()), np.ones(1), np.ones(1))
    offset = _offset(means[known], draws.mixes[0], space)
    return Mixture(_cloud(means, labels, space), draws, np.ones(1), draws.mixes[0], offset)


def _offset(means: Floats, mix: Floats, space: StyleSpace) -> Floats:
    """Shrunk, the more so the nearer it is to what chance would give."""
    offset = means.mean(axis=0) - mix @ space.class_means
    size = offset @ offset * len(means) / max(space.spread.item(), 1e-9)
    return np.asarray(offset * size / (size + 1))


def _peaks(cloud: Cloud, guesses: Draws, best: Draws) -> Draws:
    """With many classes no draw comes near a peak, so the guesses and the best draws climb.

    A climb heeds only the cloud's shape, so the places on its way are kept too.
    """
    kept, climbers = [guesses], _joined([guesses, best])
    for climb in range(1, _CLIMBS + 1):
        climbers = cloud.climbed(climbers)
        if climb in _CLIMBS_KEPT:
            kept.append(climbers)
    return _joined(kept)


def _log_sums(logs: Floats) -> Floats:
    """Over the last axis, spoiling `logs`. SciPy's logsumexp takes several times as long."""
    largest = logs.max(axis=-1)
    logs -= largest[..., None]
    return np.asarray(largest + np.log(np.exp(logs, out=logs).sum(axis=-1)))


def _joined(parts: list[Draws]) -> Draws:
    return Draws(*(np.concatenate(each) for each in zip(*parts, strict=True)))


def _cloud(means: Floats, labels: Ints, space: StyleSpace) -> Cloud:
    ruled_out = (labels[:, None] >= 0) & (labels[:, None] != np.arange(len(space.classes)))
    return Cloud(
        patients=(means - means.mean(axis=0)) @ space.axes,
        classes=space.class_means @ space.axes,
        allowed=np.where(ruled_out, -np.inf, 0),
    )


def _floored(mixes: Floats) -> Floats:
    floored = np.maximum(mixes, _SMALLEST_SHARE)
    return np.asarray(floored / floored.sum(axis=1, keepdims=True))
