"""From slides' logits to patients' probabilities: the mean over each patient's slides."""

import numpy as np
from scipy.special import softmax

from sitecal_client.training.task import SlideLogits
from sitecal_shared.arrays import Floats, Ints

# One confident mistake, or one wrong label, must not outweigh every other tuning patient.
SMALLEST_PROBABILITY = 1e-12


def patient_probabilities(slides: SlideLogits, temperature: float = 1) -> Floats:
    counts = np.bincount(slides.patient)
    sums = np.zeros((len(counts), slides.logits.shape[1]))
    np.add.at(sums, slides.patient, softmax(slides.logits / temperature, axis=1))
    return np.asarray(sums / counts[:, None])


def log_losses(slides: SlideLogits, labels: Ints, temperature: float = 1) -> Floats:
    truth = patient_probabilities(slides, temperature)[np.arange(len(labels)), labels]
    return -np.log(np.maximum(truth, SMALLEST_PROBABILITY))
