"""A site's part of each round."""

import numpy as np
from numpy.typing import ArrayLike

from sitecal_client.adaptation.interventions import TrainingInterventions
from sitecal_client.models.weights import flat_weights, load_flat_weights
from sitecal_client.pixels.interventions import StainInterventions
from sitecal_client.stages.saved import load_round, save_round
from sitecal_client.stages.session import Session, earlier
from sitecal_client.training.trainer import LocalTrainer
from sitecal_shared.arrays import Singles
from sitecal_shared.protocol import steps
from sitecal_shared.protocol.membership import Holding
from sitecal_shared.roles import Split
from sitecal_shared.seeds import derived_seed

NO_TUNING: dict[str, ArrayLike] = {"tuning_loss": 0, "tuning_weight": 0}


def train_round(session: Session, step: steps.TrainRound) -> dict[str, ArrayLike]:
    prepared = earlier(session.prepared)
    patients = len(session.held[Holding.TRAINING])
    share = max(patients / prepared.counts.sum(), steps.SMALLEST_SHARE)
    weights = step.weights
    if weights is None:
        weights = flat_weights(prepared.task.model(derived_seed(session.seed, "weights")))
    optimiser = correction = None
    # A second training, without ambiguous tiles, must never resume from the first one's state.
    saved = step.round + (session.study.training.rounds if prepared.tile_filter else 0)
    if step.round > 1:
        optimiser, own_gradient = load_round(session.own_folder, saved - 1)
        if step.gradient is not None:
            # SCAFFOLD: swap this site's pull on the weights for the federation's.
            correction = step.gradient - own_gradient
    update = _trainer(session).run(
        weights,
        steps=step.steps,
        batch_size=max(1, round(share * step.patients_per_step)),
        learning_rate=step.learning_rate,
        correction=correction,
        optimiser=optimiser,
        seed=session.own_seed("round", step.round),
    )
    save_round(session.own_folder, saved, update)
    corrected = session.study.training.method == "scaffold"
    return {
        "patients": patients,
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
    model, labels = _trainer(session).model, session.labels[rows]
    load_flat_weights(model, weights)
    losses = prepared.task.round_losses(model, rows, labels)
    class_weights = prepared.class_weights[labels] * session.patients.cohort.shares(rows)
    return {"tuning_loss": class_weights @ losses, "tuning_weight": class_weights.sum()}


def _trainer(session: Session) -> LocalTrainer:
    if session.trainer is None:
        prepared, rows = earlier(session.prepared), session.rows(Split.TRAIN)
        labels, settings = session.labels[rows], session.study.training
        task, adaptation = prepared.task, session.study.adaptation
        interventions = (
            StainInterventions.of(adaptation)
            if session.study.model.backbone
            else TrainingInterventions.of(session.style, adaptation, task.device)
        )
        session.trainer = LocalTrainer(
            task, rows, labels, prepared.class_weights, settings, interventions
        )
    return session.trainer
