"""Bias and temperature: what a site settles on its tuning patients."""

import shutil

import numpy as np
from numpy.typing import ArrayLike

from sitecal_client.models.weights import load_flat_weights
from sitecal_client.release.pipeline import Pipeline
from sitecal_client.release.probabilities import log_losses
from sitecal_client.stages.session import Session, earlier
from sitecal_client.stages.statistics import gate_projection
from sitecal_shared.arrays import Floats, Singles
from sitecal_shared.protocol import steps
from sitecal_shared.protocol.statuses import Done
from sitecal_shared.roles import Split
from sitecal_shared.tempering import (
    MIX_PRIORS,
    TEMPERATURES,
    best_prior,
    class_mix_bias,
    site_temperature,
)


def temperature_losses(session: Session, step: steps.TemperatureLosses) -> dict[str, ArrayLike]:
    losses = _losses_on_grid(session, step.weights)
    return {"losses": losses.sum(axis=2), "patients": losses.shape[2]}


def tune(session: Session, step: steps.Tune) -> Done:
    session.trainer = None
    shutil.rmtree(session.own_folder.rounds, ignore_errors=True)
    prepared, study = earlier(session.prepared), session.study
    prior = best_prior(step.temperature_losses)
    own_losses = _losses_on_grid(session, step.weights)[prior].sum(axis=1)
    session.tuned = Pipeline(
        extraction=session.patients.store.record,
        classes=study.classes,
        model=study.model,
        weights=step.weights,
        mean=prepared.standardiser.mean,
        scale=prepared.standardiser.scale,
        temperature=site_temperature(own_losses, step.temperature_losses[prior]),
        bias=_biases(session)[prior],
        ood_matrix=gate_projection(session) @ step.whitener,
        tile_filter=prepared.tile_filter,
    )
    return Done()


def _losses_on_grid(session: Session, weights: Singles) -> Floats:
    """Biases × temperatures × tuning patients, less those of a class that nobody trained on."""
    prepared, rows = earlier(session.prepared), session.rows(Split.TUNE)
    rows = rows[prepared.counts[session.labels[rows]] > 0]
    model = prepared.task.model(0)
    load_flat_weights(model, weights)
    slides = prepared.task.score(model, rows)
    labels = session.labels[rows]
    return np.array(
        [[log_losses(slides, labels, t, bias) for t in TEMPERATURES] for bias in _biases(session)]
    )


def _biases(session: Session) -> list[Floats]:
    counts = earlier(session.prepared).counts
    own = np.bincount(session.labels[session.rows(Split.TRAIN)], minlength=len(counts))
    own *= session.study.model.local_bias
    return [class_mix_bias(own, counts, prior) for prior in MIX_PRIORS]
