"""Causal adaptation: give the site the federation's style, and keep its content.

Its offset is removed, its own class prototypes are mapped onto the federation's, and its class mix
becomes the prior. UAD-FM's gradient steps may follow.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from sitecal_client.adaptation.adapter import Adapter
from sitecal_client.adaptation.interventions import Styles
from sitecal_client.adaptation.sample import TILES_PER_PATIENT, Sample, entropies
from sitecal_client.release.pipeline import Pipeline
from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.settings.adaptation import AdaptationSettings

STEPS, LEARNING_RATE = 0, 0.02
# A prototype starts at the federation's class mean, which counts as this many of the site's.
PROTOTYPE_PATIENTS = 5
# Shared between the classes, so that one which the site has not yet seen stays possible.
UNSEEN_SHARE = 0.15


def adapt(sample: Sample, settings: AdaptationSettings) -> Pipeline:
    adapter = _restyling(sample, settings).to(sample.task.device)
    bias = sample.source.bias
    # A training site's bias was tuned on its labels already.
    if settings.class_mix and sample.source.model.local_bias and not sample.trained_here:
        bias = np.zeros_like(bias)
        bias[sample.space.classes] = _log_prior(sample)
    if steps := STEPS if settings.steps is None else settings.steps:
        _refine(sample, adapter, bias, settings, steps)
    return replace(sample.source, adapter=adapter.arrays(), bias=bias)


def _log_prior(sample: Sample) -> Floats:
    """Against the even mix that a head is trained on."""
    mix = sample.mixture.mix
    return np.asarray(np.log((1 - UNSEEN_SHARE) * mix * len(mix) + UNSEEN_SHARE))


def _restyling(sample: Sample, settings: AdaptationSettings) -> Adapter:
    """x − offset, drawn part of the way to the blend of the federation's class means that matches
    its place among the site's prototypes. What the site's classes do not differ in is damped."""
    space, pull, mean = sample.space, settings.prototypes, sample.means.mean(axis=0)
    offset = sample.mixture.offset * settings.recentre
    if not pull:
        return Adapter(space.centre, space.directions).set(shift=-offset)
    mix = sample.mixture.mix
    targets = space.class_means - mix @ space.class_means
    # Half of the prior: the whole of it would starve a rare class's prototype.
    logits = sample.recentred + _log_prior(sample) / 2 + sample.mixture.cloud.allowed
    members = softmax(logits, axis=1)
    sums = members.T @ (sample.means - mean) + PROTOTYPE_PATIENTS * targets
    prototypes = sums / (members.sum(axis=0) + PROTOTYPE_PATIENTS)[:, None]
    prototypes -= mix @ prototypes
    read = pull * np.linalg.pinv(prototypes, rcond=1e-6)
    from_centre = mean - space.centre
    return Adapter(space.centre, space.directions, len(targets)).set(
        content_gain=-pull,
        style_gain=-pull,
        read=read,
        write=targets,
        shift=pull * from_centre - from_centre @ read @ targets - offset,
    )


def _refine(
    sample: Sample, adapter: Adapter, bias: Floats, settings: AdaptationSettings, steps: int
) -> None:
    """Minimise entropy + λ·KL(p ‖ p under interventions on style) + ρ‖θ − θ₀‖²."""
    (rng,) = sample.rng().spawn(1)
    styles = Styles(sample.space, sample.task.device)
    start = torch.cat(list(adapter.parameters())).detach()

    def loss(chosen: Ints) -> Tensor:
        batch = sample.task.sample(sample.rows[chosen], TILES_PER_PATIENT, rng)
        seen = sample.log_probabilities(sample.pooled(batch, adapter), bias)
        total = entropies(seen).mean()
        if settings.causal_weight and len(styles):
            others = (sample.pooled(other, adapter) for other in styles.intervened(batch, rng))
            each = torch.stack([sample.log_probabilities(pooled, bias) for pooled in others])
            averaged = each.logsumexp(dim=0) - math.log(len(each))
            divergence = (seen.exp() * (seen - averaged)).sum(dim=1).mean()
            total = total + settings.causal_weight * divergence
        moved = torch.cat(list(adapter.parameters())) - start
        return total + settings.anchor_weight * moved.square().sum()

    rate = settings.learning_rate or LEARNING_RATE
    sample.descend(adapter, loss, steps=steps, learning_rate=rate)
