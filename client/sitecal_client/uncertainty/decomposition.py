"""Total uncertainty as the sum of two parts, in nats."""

from dataclasses import dataclass

import numpy as np

from sitecal_client.models.outputs.output import Belief
from sitecal_client.training.probabilities import drawn_probabilities, patient_probabilities
from sitecal_client.training.slide_logits import SlideLogits
from sitecal_shared.arrays import Floats
from sitecal_shared.conformal.patients import entropy

_FLOOR, _TOLERANCE, _MOST_SHIFTS = 1e-100, 1e-5, 100


@dataclass(frozen=True)
class Uncertain:
    """Predictions for some patients or tiles."""

    probabilities: Floats
    epistemic: Floats  # how far the draws disagree
    aleatoric: Floats  # what each draw leaves open, on average

    @property
    def total(self) -> Floats:
        return self.epistemic + self.aleatoric


def decompose(draws: Floats) -> tuple[Floats, Floats]:
    """Epistemic and aleatoric, from probabilities [rows, draws, classes]."""
    aleatoric = entropy(draws).mean(axis=1)
    # Rounding alone can make the difference negative.
    return np.maximum(entropy(draws.mean(axis=1)) - aleatoric, 0), aleatoric


def uncertain(slides: SlideLogits, temperature: float, bias: Floats) -> Uncertain:
    """Each draw gives a patient the mean of their slides' probabilities."""
    probabilities = patient_probabilities(slides, temperature, bias)
    if slides.draws is None:
        return Uncertain(probabilities, np.zeros(len(probabilities)), entropy(probabilities))
    if slides.averaged:
        return Uncertain(probabilities, *decompose(drawn_probabilities(slides, temperature, bias)))
    # A closed form takes no account of the temperature in its variance, so neither do its draws.
    draws = centred(drawn_probabilities(slides, 1, 0), probabilities)
    total = entropy(probabilities)
    aleatoric = np.minimum(entropy(draws).mean(axis=1), total)
    return Uncertain(probabilities, total - aleatoric, aleatoric)


def centred(draws: Floats, mean: Floats) -> Floats:
    """Shift each row's logits, alike in every draw, until its probabilities have that `mean`."""
    draws, rows = np.maximum(draws, _FLOOR), np.arange(len(mean))
    for _ in range(_MOST_SHIFTS):
        own, wanted = draws[rows], mean[rows]
        own *= (wanted / np.maximum(own.mean(axis=1), _FLOOR))[:, None]
        own /= own.sum(axis=2, keepdims=True)
        draws[rows] = own
        # Each row stops by itself, so that it does not depend on the others.
        rows = rows[~np.isclose(own.mean(axis=1), wanted, rtol=_TOLERANCE, atol=1e-12).all(axis=1)]
        if not len(rows):
            break
    return draws


def each_row(belief: Belief, temperature: float, bias: Floats) -> Uncertain:
    return uncertain(SlideLogits.of([belief], np.arange(len(belief.logits))), temperature, bias)
