"""From slides' logits to patients' probabilities: the mean over each patient's slides."""

import numpy as np
from scipy.special import softmax

from sitecal_client.training.task import SlideLogits
from sitecal_shared.arrays import Floats, Ints

# Keeps the loss of a confident mistake finite.
SMALLEST_PROBABILITY = 1e-12


def patient_probabilities(
    slides: SlideLogits, temperature: float = 1, bias: Floats | float = 0
) -> Floats:
    counts = np.bincount(slides.patient)
    sums = np.zeros((len(counts), slides.logits.shape[1]))
    np.add.at(sums, slides.patient, softmax(slides.logits / temperature + bias, axis=1))
    return np.asarray(sums / counts[:, None])


def log_losses(
    slides: SlideLogits, labels: Ints, temperature: float = 1, bias: Floats | float = 0
) -> Floats:
    truth = patient_probabilities(slides, temperature, bias)[np.arange(len(labels)), labels]
    return -np.log(np.maximum(truth, SMALLEST_PROBABILITY))
