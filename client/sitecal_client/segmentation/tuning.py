"""How a model fares on tuning patients' pixels. Each patient counts once."""

import numpy as np
import torch

from sitecal_client.models.head import Head
from sitecal_client.release.pipeline import Pipeline
from sitecal_client.release.probabilities import log_losses, patient_probabilities
from sitecal_client.segmentation.task import MaskTask
from sitecal_client.training.slide_logits import SlideLogits
from sitecal_client.uncertainty.posterior import with_posterior
from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.metrics.overlap import dice
from sitecal_shared.tempering import TEMPERATURES


@torch.no_grad()
def dice_losses(task: MaskTask, head: Head, patients: Ints) -> Floats:
    """What a round is kept by. Log-loss would punish a confidence that temperature then mends."""
    losses = []
    for patient in patients:
        cells = task.sampled(head, patient, quick=True)
        inside = head.output(cells.features).argmax(dim=1).cpu().numpy()
        losses.append(1 - dice(inside @ cells.labels, inside.sum(), cells.labels.sum()))
    return np.array(losses)


def temperature_losses(task: MaskTask, head: Head, patients: Ints) -> Floats:
    """At each of TEMPERATURES, the sum of the patients' mean log-losses."""
    losses = np.zeros(len(TEMPERATURES))
    for patient in patients:
        logits, labels = _judged(task, head, patient)
        losses += [log_losses(logits, labels, temperature).mean() for temperature in TEMPERATURES]
    return losses


def brier_losses(task: MaskTask, pipeline: Pipeline, patients: Ints) -> Floats:
    """Each patient's mean over pixels, for the guard."""
    head, temperature = (
        with_posterior(pipeline.head(task), pipeline.posterior),
        pipeline.temperature,
    )
    judged = (_judged(task, head, patient) for patient in patients)
    errors = (patient_probabilities(own, temperature)[:, 1] - labels for own, labels in judged)
    return np.array([2 * np.mean(error**2) for error in errors])


@torch.no_grad()
def _judged(task: MaskTask, head: Head, patient: int) -> tuple[SlideLogits, Ints]:
    cells = task.sampled(head, patient)
    belief = head.output.predict(cells.features)
    return SlideLogits.of([belief], np.arange(len(cells.labels))), cells.labels
