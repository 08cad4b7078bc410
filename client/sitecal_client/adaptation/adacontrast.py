"""AdaContrast: learn from neighbours' votes, with a contrastive and a diversity loss.

The head stays frozen, so it is the normalisation that learns. A weak view of a patient is a sample
of their tiles; a strong view has fewer tiles, with dimensions dropped.
"""

from copy import deepcopy
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from sitecal_client.adaptation.adapter import Adapter
from sitecal_client.adaptation.normalisation import normalisation
from sitecal_client.adaptation.sample import TILES_PER_PATIENT, Sample, entropies
from sitecal_client.release.pipeline import Pipeline
from sitecal_shared.arrays import Ints
from sitecal_shared.settings.adaptation import AdaptationSettings

STEPS, LEARNING_RATE = 50, 0.05
NEIGHBOURS = 5
CONTRAST_TEMPERATURE = 0.07
MOMENTUM = 0.9  # low, for a run of tens of steps
STRONG_TILES, STRONG_DROPOUT = 16, 0.2


def adapt(sample: Sample, settings: AdaptationSettings) -> Pipeline:
    adapter = normalisation(sample, renormalise=settings.renormalise)
    sample.descend(
        adapter,
        _Loss(sample, adapter),
        steps=STEPS if settings.steps is None else settings.steps,
        learning_rate=settings.learning_rate or LEARNING_RATE,
    )
    return replace(sample.source, adapter=adapter.arrays())


class _Loss:
    """Its memory holds one entry for each patient, made by a slowly following adapter."""

    def __init__(self, sample: Sample, adapter: Adapter) -> None:
        self._sample, self._adapter = sample, adapter
        self._follower = deepcopy(adapter).requires_grad_(False)
        (self._rng,) = sample.rng().spawn(1)
        self._features = torch.cat([self._weak(group, self._follower) for group in sample.groups()])
        self._probabilities = self._log_probabilities(self._features).exp()
        self._keys = functional.normalize(self._features)
        self._labels = self._probabilities.argmax(dim=1)

    def __call__(self, chosen: Ints) -> Tensor:
        rows, places = self._sample.rows[chosen], chosen.tolist()
        with torch.no_grad():
            pairs = zip(self._follower.parameters(), self._adapter.parameters(), strict=True)
            for slow, current in pairs:
                slow.lerp_(current, 1 - MOMENTUM)
            labels = self._votes(self._weak(rows, self._adapter))
            keys = functional.normalize(self._strong(rows, self._follower))
            remembered = self._weak(rows, self._follower)
            self._features[places], self._keys[places] = remembered, keys
            self._probabilities[places] = self._log_probabilities(remembered).exp()
            self._labels[places] = labels
        pooled = self._strong(rows, self._adapter)
        predicted = self._log_probabilities(pooled)
        diversity = entropies(predicted.exp().mean(dim=0).clamp(min=1e-12).log())
        contrast = self._contrast(functional.normalize(pooled), keys, labels)
        return functional.nll_loss(predicted, labels) + contrast - diversity

    def _votes(self, features: Tensor) -> Tensor:
        similarity = functional.normalize(features) @ functional.normalize(self._features).T
        nearest = similarity.topk(min(NEIGHBOURS, len(self._features)), dim=1).indices
        return self._probabilities[nearest].mean(dim=1).argmax(dim=1)

    def _contrast(self, queries: Tensor, keys: Tensor, labels: Tensor) -> Tensor:
        """A patient's other view against the patients who were voted another class."""
        others = (queries @ self._keys.T).masked_fill(labels[:, None] == self._labels, -torch.inf)
        logits = torch.cat([(queries * keys).sum(dim=1, keepdim=True), others], dim=1)
        return -(logits / CONTRAST_TEMPERATURE).log_softmax(dim=1)[:, 0].mean()

    def _weak(self, rows: Ints, adapter: Adapter) -> Tensor:
        batch = self._sample.task.sample(rows, TILES_PER_PATIENT, self._rng)
        return self._sample.pooled(batch, adapter)

    def _strong(self, rows: Ints, adapter: Adapter) -> Tensor:
        batch = self._sample.task.sample(rows, STRONG_TILES, self._rng)
        kept = batch.tiles.new_tensor(self._rng.random(batch.tiles.shape) >= STRONG_DROPOUT)
        dropped = batch.with_tiles(batch.tiles * kept / (1 - STRONG_DROPOUT))
        return self._sample.pooled(dropped, adapter)

    def _log_probabilities(self, pooled: Tensor) -> Tensor:
        return self._sample.log_probabilities(pooled, self._sample.source.bias)
