"""A site's parts of the sums that come before training."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sitecal_client.cases.splits import keyed_uniform
from sitecal_client.earlier_sums import EarlierSums
from sitecal_client.stages.session import Prepared, Session, Summands, earlier
from sitecal_client.training.task import Standardiser
from sitecal_client.training.tasks import task_for
from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.conformal.mahalanobis import projection
from sitecal_shared.protocol import statistics as steps
from sitecal_shared.protocol.membership import FEWEST_IN_A_MEAN, Holding
from sitecal_shared.protocol.statuses import Done
from sitecal_shared.protocol.step import Step
from sitecal_shared.reweighting import weight_deviations
from sitecal_shared.seeds import derived_seed
from sitecal_shared.style import StyleSpace, probes, site_offset, sketch_basis


def counts(session: Session, step: steps.Counts) -> dict[str, ArrayLike]:
    rows, classes = session.held[Holding.TRAINING], session.dimensions.classes
    sums, cohort = EarlierSums(session.folder), session.patients.cohort
    return {
        "counts": np.bincount(session.labels[rows], minlength=classes),
        "changed_sites": sums.trained_otherwise(session.cohort(step.needs), cohort, session.held),
        "salts": sums.salts(cohort, rows, classes),
    }


def moments(session: Session, step: steps.Moments) -> dict[str, ArrayLike]:
    patients, rows = session.patients, session.held[Holding.TRAINING]
    rows = np.extract(~np.isin(session.labels[rows], step.left_out), rows)
    weights, large = _weights(session, rows, step), len(rows) >= FEWEST_IN_A_MEAN
    session.summands = Summands(rows, weights, step.left_out)
    return {
        "sums": (weights[:, None] * patients.means[rows]).sum(axis=0),
        "squares": (weights[:, None] * patients.mean_squares[rows]).sum(axis=0),
        "weights": np.bincount(session.labels[rows], weights, session.dimensions.classes),
        "large_sites": int(large),
        "at_small_sites": 0 if large else len(rows),
    }


def standardise(session: Session, step: steps.Standardise) -> Done:
    standardiser = Standardiser(step.mean, step.scale)
    task = task_for(
        session.patients,
        standardiser,
        model=session.study.model,
        classes=session.dimensions.classes,
        training_patients=int(step.counts.sum()),
        augmentation=session.study.training.augmentation,
    )
    session.prepared = Prepared(standardiser, step.counts, task)
    return Done()


def gate_projection(session: Session) -> Floats:
    patients = int(earlier(session.prepared).counts.sum())
    return projection(session.dimensions.width, patients, derived_seed(session.seed, "gate"))


def scatter(session: Session, step: steps.Scatter) -> dict[str, ArrayLike]:
    # Standardising has centred these on the federation's mean.
    embeddings, _, weights = _summed(session)
    projected = np.sqrt(weights)[:, None] * embeddings @ gate_projection(session)
    return {"scatter": projected.T @ projected}


def class_sums(session: Session, step: steps.ClassSums) -> dict[str, ArrayLike]:
    embeddings, labels, weights = _without_offset(session, step.class_means)
    return {"sums": np.eye(session.dimensions.classes)[labels].T @ (weights[:, None] * embeddings)}


def residuals(session: Session, step: steps.Residuals) -> dict[str, ArrayLike]:
    class_means = earlier(step.class_means)
    embeddings, labels, weights = _without_offset(session, class_means if step.by_site else None)
    left = np.sqrt(weights)[:, None] * (embeddings - class_means[labels])
    common = class_means[~np.isin(range(len(class_means)), earlier(session.summands).left_out)]
    probed = left @ probes(common, gate_projection(session))
    return {"scatter": probed.T @ probed, "squares": (left**2).sum()}


def offsets(session: Session, step: steps.Offsets) -> dict[str, ArrayLike]:
    offset = site_offset(*_summed(session), earlier(step.class_means))
    basis = sketch_basis(len(offset), step.sites, derived_seed(session.seed, "sketch"))
    return {"offset": offset, "sketch": np.outer(offset, offset @ basis)}


def share_style(session: Session, step: steps.ShareStyle) -> Done:
    session.style = StyleSpace.from_arrays(step.arrays())
    return Done()


HANDLERS: dict[type[Step], Callable[[Session, Any], Any]] = {
    steps.Counts: counts,
    steps.Moments: moments,
    steps.Standardise: standardise,
    steps.Scatter: scatter,
    steps.ClassSums: class_sums,
    steps.Residuals: residuals,
    steps.Offsets: offsets,
    steps.ShareStyle: share_style,
}


def _weights(session: Session, rows: Ints, step: steps.Moments) -> Floats:
    if step.counts is None or step.salts is None:
        return np.ones(len(rows))
    labels, ids = session.labels[rows], session.patients.cohort.patients
    salted = [f"{step.salts[label]} {ids[row]}" for row, label in zip(rows, labels, strict=True)]
    heavier = keyed_uniform(session.folder.split_key(), salted, "weight") < 0.5
    return np.asarray(1 + np.where(heavier, 1, -1) * weight_deviations(step.counts)[labels])


def _without_offset(session: Session, class_means: Floats | None) -> tuple[Floats, Ints, Floats]:
    embeddings, labels, weights = _summed(session)
    if class_means is not None and len(labels) >= FEWEST_IN_A_MEAN:
        embeddings = embeddings - site_offset(embeddings, labels, weights, class_means)
    return embeddings, labels, weights


def _summed(session: Session) -> tuple[Floats, Ints, Floats]:
    """The standardised embeddings, labels and weights of the patients behind these sums."""
    standardiser, summands = earlier(session.prepared).standardiser, earlier(session.summands)
    rows = summands.rows
    return standardiser(session.patients.means[rows]), session.labels[rows], summands.weights
