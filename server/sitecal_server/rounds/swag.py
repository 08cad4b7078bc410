"""SWAG: the weights of the last rounds, taken as a sample of those that fit the data."""

import numpy as np

from sitecal_server.checkpoint import Training
from sitecal_shared.arrays import Singles


def learning_rate(training: Training, number: int, swag_rounds: int | None) -> float:
    """SWAG's rounds keep the rate that the first of them has, so that the weights keep moving."""
    schedule = training.schedule
    return schedule.learning_rate(min(number, schedule.rounds + 1 - (swag_rounds or 1)))


def collected(training: Training, swag_rounds: int | None) -> Training:
    """Called after each round."""
    if training.rounds_done <= training.schedule.rounds - (swag_rounds or 0):
        return training
    assert training.weights is not None
    earlier = () if training.last_rounds is None else training.last_rounds
    return training.model_copy(update={"last_rounds": np.stack([*earlier, training.weights])})


def averaged(training: Training) -> Training:
    """Called after the last round. Their mean is kept, whichever had the lowest tuning loss."""
    if training.last_rounds is None:
        return training
    mean = training.last_rounds.mean(axis=0, dtype=np.float64).astype(np.float32)
    return training.model_copy(update={"kept_round": training.rounds_done, "kept_weights": mean})


def deviations(training: Training) -> Singles | None:
    """[rounds, weights], from their mean. None without SWAG."""
    if training.last_rounds is None:
        return None
    return np.asarray(training.last_rounds - training.kept_weights, dtype=np.float32)
