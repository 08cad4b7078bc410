"""A site's parts of the sums that come before training."""

import numpy as np
from numpy.typing import ArrayLike

from sitecal_client.stages.session import Prepared, Session, earlier
from sitecal_client.training.task import Standardiser
from sitecal_client.training.tasks import task_for
from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.conformal.mahalanobis import projection
from sitecal_shared.protocol import steps
from sitecal_shared.protocol.membership import FEWEST_IN_A_MEAN, Holding
from sitecal_shared.protocol.statuses import Done
from sitecal_shared.seeds import derived_seed
from sitecal_shared.style import StyleSpace, left_out_classes, probes, site_offset, sketch_basis


def counts(session: Session, step: steps.Counts) -> dict[str, ArrayLike]:
    labels = session.labels[session.held[Holding.TRAINING]]
    return {"counts": np.bincount(labels, minlength=session.dimensions.classes)}


def moments(session: Session, step: steps.Moments) -> dict[str, ArrayLike]:
    patients, rows = session.patients, _training_rows(session, step.left_out)
    large = len(rows) >= FEWEST_IN_A_MEAN
    return {
        "sums": patients.means[rows].sum(axis=0),
        "squares": patients.mean_squares[rows].sum(axis=0),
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
    projected = _summed(session)[0] @ gate_projection(session)
    return {"scatter": projected.T @ projected}


def class_sums(session: Session, step: steps.ClassSums) -> dict[str, ArrayLike]:
    embeddings, labels = _without_offset(session, step.class_means)
    return {"sums": np.eye(session.dimensions.classes)[labels].T @ embeddings}


def residuals(session: Session, step: steps.Residuals) -> dict[str, ArrayLike]:
    class_means = earlier(step.class_means)
    embeddings, labels = _without_offset(session, class_means if step.by_site else None)
    left = embeddings - class_means[labels]
    common = class_means[earlier(session.prepared).counts >= FEWEST_IN_A_MEAN]
    probed = left @ probes(common, gate_projection(session))
    return {"scatter": probed.T @ probed, "squares": (left**2).sum()}


def offsets(session: Session, step: steps.Offsets) -> dict[str, ArrayLike]:
    offset = site_offset(*_summed(session), earlier(step.class_means))
    basis = sketch_basis(len(offset), step.sites, derived_seed(session.seed, "sketch"))
    return {"offset": offset, "sketch": np.outer(offset, offset @ basis)}


def share_style(session: Session, step: steps.ShareStyle) -> Done:
    session.style = StyleSpace.from_arrays(step.arrays())
    return Done()


def _without_offset(session: Session, class_means: Floats | None) -> tuple[Floats, Ints]:
    embeddings, labels = _summed(session)
    if class_means is not None and len(labels) >= FEWEST_IN_A_MEAN:
        embeddings = embeddings - site_offset(embeddings, labels, class_means)
    return embeddings, labels


def _summed(session: Session) -> tuple[Floats, Ints]:
    """The standardised embeddings and the labels of the patients behind these sums."""
    prepared = earlier(session.prepared)
    rows = _training_rows(session, left_out_classes(prepared.counts))
    return prepared.standardiser(session.patients.means[rows]), session.labels[rows]


def _training_rows(session: Session, left_out: tuple[int, ...]) -> Ints:
    rows = session.held[Holding.TRAINING]
    return np.extract(~np.isin(session.labels[rows], left_out), rows)
