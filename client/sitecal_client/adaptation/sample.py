"""The patients whom a method adapts on, with the model that it adapts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sitecal_client.adaptation.adapter import Adapter
from sitecal_client.adaptation.mixture import Mixture, counted_mixture, fit_mixture
from sitecal_client.models.batch import Batch
from sitecal_client.models.head import Head
from sitecal_client.models.weights import tie_to_vector
from sitecal_client.release.pipeline import Pipeline
from sitecal_client.training.adamw import AdamW
from sitecal_client.training.task import Task
from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.style import StyleSpace

PATIENTS_PER_STEP = 16
TILES_PER_PATIENT = 64
_SMALLEST_PROBABILITY = 1e-12
_SHARPENINGS = 4


@dataclass(frozen=True)
class Sample:
    source: Pipeline
    task: Task
    rows: Ints
    means: Floats  # each row's mean embedding, standardised
    labels: Ints  # negative where unknown
    trained_here: bool
    seed: int

    @cached_property
    def space(self) -> StyleSpace:
        return StyleSpace.from_arrays(self.source.style)

    @cached_property
    def head(self) -> Head:
        return self.source.head(self.task).eval().requires_grad_(False)

    @cached_property
    def unadapted(self) -> Floats:
        return self.source.probabilities(self.task, self.rows)

    @cached_property
    def styleless_mixes(self) -> Floats:
        """If the site had no style: the head's mean prediction, and then that again and again with
        the last as its prior."""
        mixes = [self.unadapted.mean(axis=0)]
        for _ in range(_SHARPENINGS):
            mixes.append(self.unadapted_under(mixes[-1]).mean(axis=0))
        return np.array(mixes)

    @cached_property
    def _positions(self) -> Ints:
        """Of each label among the space's classes, or -1."""
        classes = self.space.classes
        return np.where(np.isin(self.labels, classes), classes.searchsorted(self.labels), -1)

    @cached_property
    def mixture(self) -> Mixture:
        if self.trained_here and (self._positions >= 0).any():
            return counted_mixture(self.means, self._positions, self.space)
        return self.fitted(fading=True)

    def fitted(self, *, fading: bool) -> Mixture:
        space = self.space
        mixes = self.styleless_mixes[:, space.classes]
        guesses = np.r_[mixes, np.eye(len(space.classes))[np.argsort(-mixes[0])[:3]]]
        return fit_mixture(self.means, self._positions, guesses, space, self.rng(), fading=fading)

    @cached_property
    def recentred(self) -> Floats:
        """Log probabilities of the space's classes, without the site's offset or any class mix.

        Where a label settles the class they are all 0, which spares reading the patient's tiles.
        """
        adapter = Adapter(self.space.centre, self.space.directions).set(shift=-self.mixture.offset)
        pipeline = replace(self.source, adapter=adapter.arrays(), bias=0 * self.source.bias)
        unsettled, classes = self._positions < 0, self.space.classes
        found = np.ones((len(self.rows), len(classes)))
        if unsettled.any():
            found[unsettled] = pipeline.probabilities(self.task, self.rows[unsettled])[:, classes]
        return np.asarray(np.log(np.maximum(found, _SMALLEST_PROBABILITY)))

    def unadapted_under(self, mix: Floats) -> Floats:
        joint = self.unadapted * mix
        return np.asarray(joint / joint.sum(axis=1, keepdims=True))

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def log_probabilities(self, pooled: Tensor, bias: Floats) -> Tensor:
        logits: Tensor = self.head.output(pooled)
        return (logits / self.source.temperature + logits.new_tensor(bias)).log_softmax(dim=1)

    def pooled(self, batch: Batch, adapter: Adapter) -> Tensor:
        features: Tensor = self.head.pooling(batch.with_tiles(adapter(batch.tiles)))
        return features

    def groups(self) -> Iterator[Ints]:
        """Every row once, a few at a time."""
        for first in range(0, len(self.rows), PATIENTS_PER_STEP):
            yield self.rows[first : first + PATIENTS_PER_STEP]

    def descend(
        self, adapter: Adapter, loss: Callable[[Ints], Tensor], *, steps: int, learning_rate: float
    ) -> None:
        """Adam on the adapter. `loss` is given a few positions among the rows."""
        rng, count = self.rng(), len(self.rows)
        adam = AdamW(tie_to_vector(adapter), weight_decay=0)
        for step in range(steps):
            with torch.enable_grad():
                value = loss(rng.choice(count, min(count, PATIENTS_PER_STEP), replace=False))
            gradients = torch.autograd.grad(value, list(adapter.parameters()))
            # Steps see a few patients each, so the rate must fall for the adapter to settle.
            adam.load(adam.state(), learning_rate * (1 - step / steps))
            adam.step(torch.cat(gradients))


def entropies(log_probabilities: Tensor) -> Tensor:
    return -(log_probabilities.exp() * log_probabilities).sum(dim=-1)
