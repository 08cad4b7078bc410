"""The tuning patients' loss under each bias and temperature, worked out once for a model."""

import numpy as np

from sitecal_client.models.weights import load_flat_weights
from sitecal_client.release.probabilities import log_losses
from sitecal_client.segmentation.task import MaskTask
from sitecal_client.segmentation.tuning import temperature_losses
from sitecal_client.stages.session import Grid, Session, earlier
from sitecal_client.uncertainty.posterior import SWAG, local_posterior, with_posterior
from sitecal_shared.arrays import Floats, Singles
from sitecal_shared.protocol.membership import Holding
from sitecal_shared.roles import Split
from sitecal_shared.tempering import MIX_PRIORS, TEMPERATURES, class_mix_bias


def grid_of(session: Session, weights: Singles, deviations: Singles | None) -> Grid:
    """The sum over sites asks for it first, and tuning reuses it."""
    if session.grid is None or not np.array_equal(session.grid.weights, weights):
        session.grid = _filled(session, weights, deviations)
    return session.grid


def biases(session: Session) -> list[Floats]:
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
    if isinstance(task, MaskTask):
        # Alike under each bias, and ties go to none.
        by_pixel = temperature_losses(task, with_posterior(head, posterior), rows)
        return Grid(weights, posterior, np.tile(by_pixel, (len(MIX_PRIORS), 1)), len(rows))
    slides, labels = task.score(with_posterior(head, posterior), rows), session.labels[rows]
    cohort = session.patients.cohort
    shares = cohort.shares(rows)
    losses = [
        [(shares * log_losses(slides, labels, t, b)).sum() for t in TEMPERATURES]
        for b in biases(session)
    ]
    return Grid(weights, posterior, np.array(losses), cohort.count(rows))
