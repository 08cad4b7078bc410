"""A site's part of each round."""

import numpy as np
from numpy.typing import ArrayLike

from sitecal_client.models.weights import flat_weights, load_flat_weights
from sitecal_client.release.probabilities import log_losses
from sitecal_client.stages.session import Carried, Session, earlier
from sitecal_client.training.trainer import LocalTrainer
from sitecal_shared.arrays import Singles
from sitecal_shared.protocol import steps
from sitecal_shared.protocol.membership import Holding
from sitecal_shared.seeds import derived_seed

# Adam's step shrinks as its gradients get noisier, so a small site would lag behind the rest.
SMALLEST_SHARE = 1 / 8

NO_TUNING: dict[str, ArrayLike] = {"tuning_loss": 0, "tuning_weight": 0}


def train_round(session: Session, step: steps.TrainRound) -> dict[str, ArrayLike]:
    prepared, carried = earlier(session.prepared), _carried(session)
    patients = len(session.held[Holding.TRAINING])
    share = max(patients / prepared.counts.sum(), SMALLEST_SHARE)
    weights = step.weights
    if weights is None:
        weights = flat_weights(prepared.task.model(derived_seed(session.seed, "weights")))
    update = carried.trainer.run(
        weights,
        steps=step.steps,
        batch_size=max(1, round(share * step.patients_per_step)),
        learning_rate=step.learning_rate,
        # SCAFFOLD: swap this site's pull on the weights for the federation's.
        correction=None if step.gradient is None else step.gradient - earlier(carried.gradient),
        optimiser=carried.optimiser,
        seed=session.own_seed("round", step.round),
    )
    session.carried = Carried(carried.trainer, update.optimiser, update.mean_gradient)
    corrected = session.study.training.method == "scaffold"
    return {
        "weights": np.float64(patients) * update.weights,
        "gradient": np.float64(patients) * update.mean_gradient if corrected else [],
        "training_loss": patients * update.loss,
        **(NO_TUNING if step.weights is None else _tuning_loss(session, step.weights)),
    }


def tuning_loss(session: Session, step: steps.TuningLoss) -> dict[str, ArrayLike]:
    return _tuning_loss(session, step.weights)


def _tuning_loss(session: Session, weights: Singles) -> dict[str, ArrayLike]:
    if session.name not in session.cohort(Holding.TUNING):
        return NO_TUNING
    prepared, rows = earlier(session.prepared), session.held[Holding.TUNING]
    model = _carried(session).trainer.model
    load_flat_weights(model, weights)
    losses = log_losses(prepared.task.score(model, rows, quick=True), session.labels[rows])
    class_weights = prepared.class_weights[session.labels[rows]]
    return {"tuning_loss": class_weights @ losses, "tuning_weight": class_weights.sum()}


def _carried(session: Session) -> Carried:
    if session.carried is None:
        prepared, rows = earlier(session.prepared), session.held[Holding.TRAINING]
        session.carried = Carried(
            LocalTrainer(
                prepared.task,
                rows,
                session.labels[rows],
                prepared.class_weights,
                session.study.training,
            )
        )
    return session.carried
