"""A site's parts of the sums that come before training."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sitecal_client.cases.splits import keyed_uniform
from sitecal_client.earlier_sums import EarlierSums
from sitecal_client.stages.session import Prepared, Session, earlier
from sitecal_client.training.task import Standardiser
from sitecal_client.training.tasks import task_for
from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.conformal.mahalanobis import projection
from sitecal_shared.protocol import statistics as steps
from sitecal_shared.protocol.membership import FEWEST_IN_A_MEAN, Holding
from sitecal_shared.protocol.statuses import Done
from sitecal_shared.protocol.step import Step
from sitecal_shared.seeds import derived_seed
from sitecal_shared.style import StyleSpace, probes, site_offset, sketch_basis
from sitecal_shared.thinning import thinning_chances


def counts(session: Session, step: steps.Counts) -> dict[str, ArrayLike]:
    sites, cohort = session.cohort(Holding.TRAINING), session.patients.cohort
    salt = EarlierSums(session.folder).salt(sites, cohort, session.held)
    return {"counts": _by_class(session, session.held[Holding.TRAINING]), "salt": salt}


def recount(session: Session, step: steps.Recount) -> dict[str, ArrayLike]:
    rows = session.held[Holding.TRAINING]
    patients = [session.patients.cohort.patients[row] for row in rows]
    draws = keyed_uniform(session.folder.split_key(), patients, f"thinning {step.salt}")
    session.thinned = np.extract(draws >= thinning_chances(step.counts)[session.labels[rows]], rows)
    return {"counts": _by_class(session, session.thinned)}


def moments(session: Session, step: steps.Moments) -> dict[str, ArrayLike]:
    session.left_out = step.left_out
    patients, rows = session.patients, _summed_rows(session)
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
    common = class_means[~np.isin(np.arange(len(class_means)), earlier(session.left_out))]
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
    steps.Recount: recount,
    steps.Moments: moments,
    steps.Standardise: standardise,
    steps.Scatter: scatter,
    steps.ClassSums: class_sums,
    steps.Residuals: residuals,
    steps.Offsets: offsets,
    steps.ShareStyle: share_style,
}


def _by_class(session: Session, rows: Ints) -> Ints:
    return np.bincount(session.labels[rows], minlength=session.dimensions.classes)


def _without_offset(session: Session, class_means: Floats | None) -> tuple[Floats, Ints]:
    embeddings, labels = _summed(session)
    if class_means is not None and len(labels) >= FEWEST_IN_A_MEAN:
        embeddings = embeddings - site_offset(embeddings, labels, class_means)
    return embeddings, labels


def _summed(session: Session) -> tuple[Floats, Ints]:
    """The standardised embeddings and the labels of the patients behind these sums."""
    standardiser, rows = earlier(session.prepared).standardiser, _summed_rows(session)
    return standardiser(session.patients.means[rows]), session.labels[rows]


def _summed_rows(session: Session) -> Ints:
    rows = session.held[Holding.TRAINING] if session.thinned is None else session.thinned
    return np.extract(~np.isin(session.labels[rows], earlier(session.left_out)), rows)
