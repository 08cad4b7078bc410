"""Bias and temperature: what a site settles on its tuning patients."""

import shutil

from numpy.typing import ArrayLike

from sitecal_client.release.pipeline import Pipeline
from sitecal_client.stages.grid import biases, grid_of
from sitecal_client.stages.session import Session, earlier
from sitecal_client.stages.statistics import gate_projection
from sitecal_client.uncertainty.availability import usable_ood_score
from sitecal_shared.protocol import steps
from sitecal_shared.protocol.statuses import Done
from sitecal_shared.tempering import best_prior, site_temperature


def temperature_losses(session: Session, step: steps.TemperatureLosses) -> dict[str, ArrayLike]:
    grid = grid_of(session, step.weights, step.deviations)
    return {"losses": grid.losses, "patients": grid.patients}


def tune(session: Session, step: steps.Tune) -> Done:
    session.trainer = None
    shutil.rmtree(session.own_folder.rounds, ignore_errors=True)
    prepared, study = earlier(session.prepared), session.study
    prior = best_prior(step.temperature_losses)
    grid = grid_of(session, step.weights, step.deviations)
    session.tuned = Pipeline(
        extraction=session.patients.source.record,
        classes=study.classes,
        model=study.model,
        weights=step.weights,
        mean=prepared.standardiser.mean,
        scale=prepared.standardiser.scale,
        temperature=site_temperature(grid.losses[prior], step.temperature_losses[prior]),
        bias=biases(session)[prior],
        ood_matrix=gate_projection(session) @ step.whitener,
        tile_filter=prepared.tile_filter,
        ood_score=usable_ood_score(study, grid.posterior),
        posterior=grid.posterior,
    )
    return Done()
