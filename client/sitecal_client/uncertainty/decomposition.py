"""Total uncertainty as the sum of two parts, in nats."""

from dataclasses import dataclass

import numpy as np

from sitecal_client.models.outputs.output import Belief
from sitecal_client.release.probabilities import drawn_probabilities, patient_probabilities
from sitecal_client.training.slide_logits import SlideLogits
from sitecal_shared.arrays import Floats
from sitecal_shared.conformal.patients import entropy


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
    return Uncertain(probabilities, *decompose(drawn_probabilities(slides, temperature, bias)))


def each_row(belief: Belief, temperature: float, bias: Floats) -> Uncertain:
    return uncertain(SlideLogits.of([belief], np.arange(len(belief.logits))), temperature, bias)
