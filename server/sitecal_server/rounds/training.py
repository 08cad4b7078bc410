"""Rounds of federated training. The round with the lowest summed tuning loss is kept."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sitecal_server.federation import Federation
from sitecal_server.rounds.schedule import Schedule
from sitecal_shared.arrays import Singles
from sitecal_shared.protocol.fixed_point import Totals
from sitecal_shared.protocol.steps import TrainRound, TuningLoss
from sitecal_shared.results import RoundLoss


@dataclass(frozen=True)
class Trained:
    weights: Singles
    kept_round: int
    losses: tuple[RoundLoss, ...]


def train(
    federation: Federation, schedule: Schedule, *, patients: int, on_round: Callable[[int], None]
) -> Trained:
    history = _History()
    weights: Singles | None = None
    gradient: Singles | None = None
    training_loss = 0.0
    for number in range(1, schedule.rounds + 1):
        on_round(number)
        totals = federation.sum(
            TrainRound(
                round=number,
                steps=schedule.steps,
                patients_per_step=schedule.patients_per_step,
                learning_rate=schedule.learning_rate(number),
                weights=weights,
                gradient=gradient,
            )
        )
        if weights is not None:
            history.add(weights, training_loss, totals)
        weights = (totals["weights"] / patients).astype(np.float32)
        if totals["gradient"].size:
            gradient = (totals["gradient"] / patients).astype(np.float32)
        training_loss = float(totals["training_loss"]) / patients
    assert weights is not None
    history.add(weights, training_loss, federation.sum(TuningLoss(weights=weights)))
    return Trained(history.weights, history.kept_round, tuple(history.losses))


class _History:
    weights: Singles
    kept_round: int

    def __init__(self) -> None:
        self.losses: list[RoundLoss] = []
        self._lowest = np.inf

    def add(self, weights: Singles, training_loss: float, totals: Totals) -> None:
        """Without tuning patients, the last round is kept."""
        weight = float(totals["tuning_weight"])
        loss = float(totals["tuning_loss"]) / weight if weight else None
        number = len(self.losses) + 1
        self.losses.append(RoundLoss(round=number, training=training_loss, tuning=loss))
        if loss is None or loss < self._lowest:
            self.weights, self.kept_round = weights, number
            self._lowest = np.inf if loss is None else loss
