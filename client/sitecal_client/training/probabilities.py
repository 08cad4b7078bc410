"""From slides' logits to patients' probabilities: the mean over each patient's slides."""

import numpy as np
from scipy.special import softmax

from sitecal_client.training.slide_logits import SlideLogits
from sitecal_shared.arrays import Floats, Ints

# Keeps the loss of a confident mistake finite.
SMALLEST_PROBABILITY = 1e-12


def patient_probabilities(
    slides: SlideLogits, temperature: float = 1, bias: Floats | float = 0
) -> Floats:
    if slides.averaged:
        return np.asarray(drawn_probabilities(slides, temperature, bias).mean(axis=1))
    return _patient_means(softmax(slides.logits / temperature + bias, axis=1), slides.patient)


def drawn_probabilities(slides: SlideLogits, temperature: float, bias: Floats | float) -> Floats:
    """[patients, draws, classes]"""
    assert slides.draws is not None
    drawn = softmax(slides.draws.astype(np.float64) / temperature + bias, axis=2)
    return _patient_means(drawn, slides.patient)


def _patient_means(values: Floats, patient: Ints) -> Floats:
    """`values` has a slide on its first axis."""
    counts = np.bincount(patient)
    sums = np.zeros((len(counts), *values.shape[1:]))
    np.add.at(sums, patient, values)
    return np.asarray((sums.T / counts).T)


def log_losses(
    slides: SlideLogits, labels: Ints, temperature: float = 1, bias: Floats | float = 0
) -> Floats:
    truth = patient_probabilities(slides, temperature, bias)[np.arange(len(labels)), labels]
    return -np.log(np.maximum(truth, SMALLEST_PROBABILITY))
