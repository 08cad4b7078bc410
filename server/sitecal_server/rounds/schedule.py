"""How much to train, from the federation's size and the embedding's width."""

import math

from sitecal_shared.protocol.steps import SMALLEST_SHARE
from sitecal_shared.record import Record
from sitecal_shared.settings.model import PIXEL_HEADS
from sitecal_shared.settings.training import TrainingSettings

FEWEST_STEPS = 8
# A backbone's sums are slow, and its running statistics take this long to settle.
FEWEST_PIXEL_STEPS = 24
# Adam moves each weight by about the learning rate, so a layer's output moves in proportion to
# its input's width. The rate is set at this width and falls for wider embeddings.
REFERENCE_WIDTH = 192
# A probe has no hidden layer to share the work, so each of its weights has further to go.
RATE_FACTORS = {"linear": 10}


class Schedule(Record):
    rounds: int
    steps: int  # at every site, in every round
    patients_per_step: int  # over all sites together
    peak_learning_rate: float
    decay: float | None = None

    def learning_rate(self, round_number: int) -> float:
        """Rounds count from 1."""
        if self.decay is not None:
            return self.peak_learning_rate * self.decay ** (round_number - 1)
        phase = math.pi * (round_number - 1) / self.rounds
        return self.peak_learning_rate * (1 + math.cos(phase)) / 2


def plan(
    settings: TrainingSettings, *, patients: int, sites: int, width: int, head: str = "abmil"
) -> Schedule:
    whole = settings.batching == "whole"
    per_step = settings.patients_per_step or (sites if whole else 64)
    rate = 1e-3 * min(REFERENCE_WIDTH / width, 1) * math.sqrt(min(per_step / 64, 1))
    rate *= RATE_FACTORS.get(head, 1)
    fewest_steps = FEWEST_PIXEL_STEPS if head in PIXEL_HEADS else FEWEST_STEPS
    # Many sites draw more than `per_step` between them, and so take fewer and larger steps.
    drawn = per_step * max(1, sites * SMALLEST_SHARE)
    return Schedule(
        rounds=settings.rounds,
        steps=settings.steps or max(fewest_steps, math.ceil(patients / drawn)),
        patients_per_step=per_step,
        peak_learning_rate=settings.learning_rate or rate * math.sqrt(drawn / per_step),
        decay=settings.decay,
    )
