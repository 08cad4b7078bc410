"""Adapting a head that reads pixels. Only its normalisation layers change, and no label is read."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor, nn

from sitecal_client.adaptation.sample import Sample, entropies
from sitecal_client.models.batch import Batch
from sitecal_client.models.head import Head
from sitecal_client.models.ops import Ops
from sitecal_client.pixels.interventions import restained, restyled_features
from sitecal_client.pixels.normalisation import batch_norms, gains_and_shifts, normalisation_arrays
from sitecal_client.release.pipeline import Pipeline
from sitecal_client.training.adamw import AdamW
from sitecal_client.training.hardware import has_native_bfloat16
from sitecal_client.training.stepper import cpu_noise
from sitecal_client.training.trainer import passes
from sitecal_shared.settings.adaptation import AdaptationSettings

TILES_PER_STEP, MOST_MEASURED = 64, 1024
STEPS = 10
LEARNING_RATES = {"causal": 0.002, "tent": 0.001}


def adapt(sample: Sample, settings: AdaptationSettings) -> Pipeline:
    """The site's own statistics, after a few steps on each layer's gain and shift."""
    head = sample.source.head(sample.task).requires_grad_(False)
    steps = STEPS if settings.steps is None else settings.steps
    if steps and gains_and_shifts(head):
        _descend(head, sample, settings, steps)
    if settings.recentre or settings.method == "tent":
        measure_statistics(head, sample)
    return replace(sample.source, adapter=normalisation_arrays(head))


@torch.no_grad()
def measure_statistics(head: Head, sample: Sample) -> None:
    """In place of the federation's: the mean of the statistics of batches that mix patients."""
    layers = batch_norms(head)
    tiles = sample.task.numbers_per_patient(sample.rows, MOST_MEASURED) * len(sample.rows)
    tiles /= sample.task.numbers_per_patient(sample.rows, 1)
    count = -(-int(min(tiles, MOST_MEASURED)) // TILES_PER_STEP) if layers else 0
    for number, batch in enumerate(islice(_batches(sample, training=True), count), 1):
        for layer in layers:
            layer.momentum = 1 / number
        head.pooling(batch)


def _descend(head: Head, sample: Sample, settings: AdaptationSettings, steps: int) -> None:
    parts = [part.requires_grad_() for part in gains_and_shifts(head)]
    values = nn.utils.parameters_to_vector(parts).detach()
    nn.utils.vector_to_parameters(values, parts)
    start, adam = values.clone(), AdamW(values, weight_decay=0)
    adam.load(None, settings.learning_rate or LEARNING_RATES[settings.method])
    causal, noise = settings.method == "causal", _ops(sample).noise
    assert noise is not None

    def log_probabilities(batch: Batch) -> Tensor:
        logits: Tensor = head.output(head.pooling(batch))
        return (logits / sample.source.temperature).log_softmax(dim=1)

    first_mix = None
    for batch in islice(_batches(sample, training=settings.recentre or not causal), steps):
        with torch.enable_grad():
            seen = log_probabilities(batch)
            loss = entropies(seen).mean()
            if causal and settings.class_mix:
                # Confidence alone is easiest to gain by giving every tile one class.
                mix = seen.logsumexp(dim=0) - math.log(len(seen))
                first_mix = mix.detach() if first_mix is None else first_mix
                loss = loss + (mix.exp() * (mix - first_mix)).sum()
            if causal and settings.causal_weight:
                with restyled_features(head, noise, slice(None)):
                    done = log_probabilities(batch.with_tiles(restained(batch.tiles, noise)))
                loss = loss + settings.causal_weight * (seen.exp() * (seen - done)).sum(1).mean()
        gradients = torch.autograd.grad(loss, parts, materialize_grads=True)
        anchor = 2 * settings.anchor_weight * causal * (values - start)
        adam.step(nn.utils.parameters_to_vector(gradients) + anchor)


def _batches(sample: Sample, *, training: bool) -> Iterator[Batch]:
    """Endless. In `training`, each is normalised by its own statistics."""
    rng, task = sample.rng(), sample.task
    ops = _ops(sample) if training else Ops()
    dtype = torch.bfloat16 if has_native_bfloat16(task.device) else torch.float32
    patients = min(len(sample.rows), TILES_PER_STEP)
    for drawn in passes(len(sample.rows), patients, rng):
        batch = task.sample(sample.rows[drawn], TILES_PER_STEP // patients, rng)
        yield replace(batch, tiles=batch.tiles.to(dtype), ops=ops)


def _ops(sample: Sample) -> Ops:
    noise = cpu_noise(sample.seed)
    return Ops(lambda shape: noise(shape).to(sample.task.device, non_blocking=True))
