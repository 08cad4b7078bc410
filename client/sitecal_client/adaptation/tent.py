"""TENT: make predictions more confident by changing the normalisation alone."""

from dataclasses import replace

from torch import Tensor

from sitecal_client.adaptation.normalisation import normalisation
from sitecal_client.adaptation.sample import TILES_PER_PATIENT, Sample, entropies
from sitecal_client.release.pipeline import Pipeline
from sitecal_shared.arrays import Ints
from sitecal_shared.settings.adaptation import AdaptationSettings

STEPS, LEARNING_RATE = 50, 0.015


def adapt(sample: Sample, settings: AdaptationSettings) -> Pipeline:
    adapter = normalisation(sample, renormalise=settings.renormalise)
    (rng,) = sample.rng().spawn(1)

    def loss(chosen: Ints) -> Tensor:
        batch = sample.task.sample(sample.rows[chosen], TILES_PER_PATIENT, rng)
        pooled = sample.pooled(batch, adapter)
        return entropies(sample.log_probabilities(pooled, sample.source.bias)).mean()

    sample.descend(
        adapter,
        loss,
        steps=STEPS if settings.steps is None else settings.steps,
        learning_rate=settings.learning_rate or LEARNING_RATE,
    )
    return replace(sample.source, adapter=adapter.arrays())
