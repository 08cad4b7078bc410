"""A site's part in fitting the filter for ambiguous tiles, and in judging it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from sitecal_client.elimination.ambiguity import distances, layers_of, proxy_entropy, proxy_logits
from sitecal_client.elimination.filter import JUDGE, filter_arrays, filtered
from sitecal_client.elimination.sample import Tiles, sampled_tiles
from sitecal_client.models.weights import load_flat_weights
from sitecal_client.stages.session import Session, earlier
from sitecal_client.training.probabilities import log_losses
from sitecal_shared.arrays import Floats
from sitecal_shared.elimination import CUTOFFS, balancing_weights
from sitecal_shared.protocol import elimination as steps
from sitecal_shared.protocol.faults import Fault, Refusal
from sitecal_shared.protocol.membership import Holding
from sitecal_shared.protocol.statuses import Done
from sitecal_shared.protocol.step import Step
from sitecal_shared.tempering import TEMPERATURES


def proxy_gradient(session: Session, step: steps.ProxyGradient) -> dict[str, ArrayLike]:
    weights = _parameters(session, step).requires_grad_()
    weights.grad = torch.zeros_like(weights)
    for tiles in _sample(session, step):
        logits = proxy_logits(tiles.vectors, layers_of(weights, session.dimensions))
        torch.autograd.backward(cross_entropy(logits, tiles.label, reduction="none") @ tiles.weight)
    return {"gradient": _host(weights.grad)}


def ambiguities(session: Session, step: steps.Ambiguities) -> dict[str, ArrayLike]:
    layers = layers_of(_parameters(session, step), session.dimensions)
    histogram = np.zeros(len(CUTOFFS) + 1)
    for tiles in _sample(session, step):
        bands = np.searchsorted(CUTOFFS, _host(proxy_entropy(tiles.vectors, layers)))
        np.add.at(histogram, bands, _host(tiles.weight))
    return {"histogram": histogram}


def cluster_counts(session: Session, step: steps.ClusterCounts) -> dict[str, ArrayLike]:
    patients = np.zeros((session.dimensions.classes, len(step.parameters)), dtype=np.int64)
    for tiles, cluster in _clustered(session, step):
        triples = torch.stack([tiles.patient, tiles.label, cluster]).cpu().numpy()
        _, once = np.unique(triples[0] * len(step.parameters) + triples[2], return_index=True)
        np.add.at(patients, tuple(triples[1:, once]), 1)
    return {"patients": patients, "sites": patients.any(axis=0)}


def cluster_sums(session: Session, step: steps.ClusterSums) -> dict[str, ArrayLike]:
    clusters = len(step.parameters)
    sums, squares, weights = np.zeros(step.parameters.shape), np.zeros(clusters), np.zeros(clusters)
    for tiles, cluster in _clustered(session, step):
        members = one_hot(cluster, clusters).T * tiles.weight
        sums += _host(members @ tiles.vectors)
        squares += _host(members @ torch.linalg.vector_norm(tiles.vectors, dim=1).square())
        weights += _host(members.sum(1))
    return {"sums": sums, "squares": squares, "weights": weights}


def cluster_table(session: Session, step: steps.ClusterTable) -> dict[str, ArrayLike]:
    table = np.zeros(step.cells.shape)
    for tiles, cluster in _clustered(session, step):
        np.add.at(table, (tiles.label.cpu().numpy(), cluster.cpu().numpy()), _host(tiles.weight))
    return {"table": np.where(step.cells, table, 0)}


def filter_losses(session: Session, step: steps.FilterLosses) -> dict[str, ArrayLike]:
    _require_in_study(session, step, *step.levels)
    prepared, rows = earlier(session.prepared), session.held[Holding.TUNING]
    labels, patients = session.labels[rows], session.patients.cohort.count(rows)
    class_weights = prepared.class_weights[labels] * session.patients.cohort.shares(rows)
    model = prepared.task.model(0)
    load_flat_weights(model, step.weights)
    losses, dropped = {}, {}
    for level in set(step.levels):
        task = filtered(prepared.task, filter_arrays(session.dimensions, step.parameters, level))
        slides = task.score(model, rows, quick=True)
        losses[level] = [class_weights @ log_losses(slides, labels, t) for t in TEMPERATURES]
        kept = task.numbers_per_patient(rows, None) / prepared.task.numbers_per_patient(rows, None)
        dropped[level] = patients * (1 - kept)
    return {
        "losses": [losses[level] for level in step.levels],
        "weight": class_weights.sum(),
        "dropped": [dropped[level] for level in step.levels],
        "patients": patients,
    }


def judge_tiles(session: Session, step: steps.JudgeTiles) -> Done:
    prepared, study = earlier(session.prepared), session.study
    if study.model.backbone is None or study.elimination.method == "none" or prepared.tile_filter:
        raise Refusal(Fault.ORDER, f"The coordinator sent '{step.name}' where it has no place.")
    if prepared.judge is None or not np.array_equal(prepared.judge, step.weights):
        task = prepared.task.judged_by(step.weights)
        session.prepared = replace(prepared, task=task, judge=step.weights)
    return Done()


def eliminate(session: Session, step: steps.Eliminate) -> Done:
    """From here on, every stage sees only the tiles that the filter keeps."""
    _require_in_study(session, step, step.level)
    prepared = earlier(session.prepared)
    arrays = filter_arrays(session.dimensions, step.parameters, step.level)
    task = filtered(prepared.task, arrays)
    arrays |= {} if prepared.judge is None else {JUDGE: prepared.judge}
    session.prepared = replace(prepared, task=task, tile_filter=arrays)
    session.trainer = None
    return Done()


HANDLERS: dict[type[Step], Callable[[Session, Any], Any]] = {
    steps.JudgeTiles: judge_tiles,
    steps.ProxyGradient: proxy_gradient,
    steps.Ambiguities: ambiguities,
    steps.ClusterCounts: cluster_counts,
    steps.ClusterSums: cluster_sums,
    steps.ClusterTable: cluster_table,
    steps.FilterLosses: filter_losses,
    steps.Eliminate: eliminate,
}


def _require_in_study(session: Session, step: steps.FilterStep, *levels: float | None) -> None:
    settings = session.study.elimination
    if earlier(session.prepared).tile_filter:
        raise Refusal(Fault.ORDER, f"The coordinator sent '{step.name}' after freezing the filter.")
    allowed = range(1, len(step.parameters))
    for level in filter(None, levels):
        if not (level in allowed if settings.method == "clusters" else level < 1):
            raise Refusal(Fault.MALFORMED, f"Step '{step.name}' would drop every tile.")


def _sample(session: Session, step: steps.FittingStep) -> Iterator[Tiles]:
    _require_in_study(session, step)
    if step.round > session.study.elimination.fitting_rounds + 1:
        raise Refusal(Fault.ORDER, f"The study approved here has fewer rounds of '{step.name}'.")
    prepared, rows = earlier(session.prepared), session.held[Holding.TRAINING]
    class_weights = balancing_weights(prepared.counts)
    rows = rows[class_weights[session.labels[rows]] > 0]
    # With the site's secret in it, the coordinator cannot work out the tiles' weights.
    seed = session.own_seed("tiles", step.round, session.folder.split_key().hex())
    return sampled_tiles(prepared.task, rows, session.labels[rows], class_weights, seed)


def _clustered(session: Session, step: steps.FittingStep) -> Iterator[tuple[Tiles, Tensor]]:
    centres = _parameters(session, step)
    for tiles in _sample(session, step):
        yield tiles, distances(tiles.vectors, centres).argmin(1)


def _parameters(session: Session, step: steps.FilterStep) -> Tensor:
    device = earlier(session.prepared).task.device
    return torch.tensor(step.parameters, dtype=torch.float32, device=device)


def _host(values: Tensor) -> Floats:
    return values.cpu().double().numpy()
