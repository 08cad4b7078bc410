"""How a model fares on tuning patients' pixels. Each patient counts once."""

import numpy as np

from sitecal_client.release.pipeline import Pipeline
from sitecal_client.segmentation.task import MaskTask
from sitecal_client.training.probabilities import patient_probabilities
from sitecal_client.uncertainty.posterior import with_posterior
from sitecal_shared.arrays import Floats, Ints


def brier_losses(task: MaskTask, pipeline: Pipeline, patients: Ints) -> Floats:
    """Each patient's mean over pixels, for the guard."""
    head, temperature = (
        with_posterior(pipeline.head(task), pipeline.posterior),
        pipeline.temperature,
    )
    judged = (task.cell_logits(head, patient) for patient in patients)
    errors = (patient_probabilities(own, temperature)[:, 1] - labels for own, labels in judged)
    return np.array([2 * np.mean(error**2) for error in errors])
