"""Rounds of federated training. The round with the lowest summed tuning loss is kept, unless SWAG
averages the last ones."""

import numpy as np

from sitecal_server.checkpoint import Training
from sitecal_server.federation import Federation
from sitecal_server.rounds import swag
from sitecal_shared.protocol.fixed_point import Totals
from sitecal_shared.protocol.steps import TrainRound, TuningLoss
from sitecal_shared.results import RoundLoss


def advance(federation: Federation, training: Training) -> Training:
    """Run the next round or, after the last, ask for its tuning loss."""
    schedule, number = training.schedule, training.rounds_done + 1
    swag_rounds = federation.study.model.swag_rounds
    if number > schedule.rounds:
        assert training.weights is not None
        return swag.averaged(
            _judged(training, federation.sum(TuningLoss(weights=training.weights)))
        )
    totals = federation.sum(
        TrainRound(
            round=number,
            steps=schedule.steps,
            patients_per_step=schedule.patients_per_step,
            learning_rate=swag.learning_rate(training, number, swag_rounds),
            weights=training.weights,
            gradient=training.gradient,
        )
    )
    patients, gradient = int(totals["patients"]), totals["gradient"]
    after = {
        "rounds_done": number,
        "weights": (totals["weights"] / patients).astype(np.float32),
        "gradient": (gradient / patients).astype(np.float32) if gradient.size else None,
        "training_loss": float(totals["training_loss"]) / patients,
    }
    judged = _judged(training, totals) if number > 1 else training
    return swag.collected(judged.model_copy(update=after), swag_rounds)


def _judged(training: Training, totals: Totals) -> Training:
    """Without tuning patients, the last round is kept."""
    weight, number = float(totals["tuning_weight"]), training.rounds_done
    loss = float(totals["tuning_loss"]) / weight if weight else None
    lowest = training.losses[training.kept_round - 1].tuning if training.losses else None
    row = RoundLoss(round=number, training=training.training_loss, tuning=loss)
    changes: dict[str, object] = {"losses": (*training.losses, row)}
    if loss is None or lowest is None or loss < lowest:
        changes |= {"kept_round": number, "kept_weights": training.weights}
    return training.model_copy(update=changes)
