"""Bias and temperature: what a site settles on its tuning patients."""

import shutil

import numpy as np
from numpy.typing import ArrayLike

from sitecal_client.models.weights import load_flat_weights
from sitecal_client.release.pipeline import Pipeline
from sitecal_client.stages.session import Grid, Session, earlier
from sitecal_client.stages.statistics import gate_projection
from sitecal_client.uncertainty.availability import usable_ood_score
from sitecal_client.uncertainty.posterior import SWAG, local_posterior, with_posterior
from sitecal_shared.arrays import Floats, Singles
from sitecal_shared.protocol import steps
from sitecal_shared.protocol.membership import Holding
from sitecal_shared.protocol.statuses import Done
from sitecal_shared.roles import Split
from sitecal_shared.tempering import (
    MIX_PRIORS,
    best_prior,
    class_mix_bias,
    site_temperature,
)


def temperature_losses(session: Session, step: steps.TemperatureLosses) -> dict[str, ArrayLike]:
    grid = _grid(session, step.weights, step.deviations)
    return {"losses": grid.losses, "patients": grid.patients}


def tune(session: Session, step: steps.Tune) -> Done:
    session.trainer = None
    shutil.rmtree(session.own_folder.rounds, ignore_errors=True)
    prepared, study = earlier(session.prepared), session.study
    prior = best_prior(step.temperature_losses)
    grid = _grid(session, step.weights, step.deviations)
    session.tuned = Pipeline(
        extraction=session.patients.source.record,
        classes=study.classes,
        model=study.model,
        weights=step.weights,
        mean=prepared.standardiser.mean,
        scale=prepared.standardiser.scale,
        temperature=site_temperature(grid.losses[prior], step.temperature_losses[prior]),
        bias=_biases(session)[prior],
        ood_matrix=gate_projection(session) @ step.whitener,
        tile_filter=prepared.tile_filter,
        ood_score=usable_ood_score(study, grid.posterior),
        posterior=grid.posterior,
    )
    return Done()


def _grid(session: Session, weights: Singles, deviations: Singles | None) -> Grid:
    """The sum over sites asks for it first, and tuning reuses it."""
    if session.grid is None or not np.array_equal(session.grid.weights, weights):
        session.grid = _filled(session, weights, deviations)
    return session.grid


def _biases(session: Session) -> list[Floats]:
    counts = earlier(session.prepared).counts
    trained = session.labels[session.held[Holding.TRAINING]]
    own = np.bincount(trained[trained >= 0], minlength=len(counts))
    own *= session.study.model.local_bias
    return [class_mix_bias(own, counts, prior) for prior in MIX_PRIORS]


def _filled(session: Session, weights: Singles, deviations: Singles | None) -> Grid:
    prepared, rows = earlier(session.prepared), session.rows(Split.TUNE)
    # A class that nobody trained on says nothing about the temperature.
    rows, task = rows[prepared.counts[session.labels[rows]] > 0], prepared.task
    head = task.model(0)
    load_flat_weights(head, weights)
    posterior = local_posterior(task, head, session.rows(Split.TRAIN))
    if deviations is not None:
        posterior[SWAG] = deviations
    cohort, head = session.patients.cohort, with_posterior(head, posterior)
    labels, shares = session.labels[rows], cohort.shares(rows)
    losses = task.tempered_losses(head, rows, labels, shares, _biases(session))
    return Grid(weights, posterior, losses, cohort.count(rows))
