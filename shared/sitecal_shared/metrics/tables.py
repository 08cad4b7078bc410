"""Held-out patients as tables of counts. The tables of several sites add up, cell by cell."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sitecal_shared.arrays import Flags, Ints
from sitecal_shared.conformal.grid import BINS, bin_of
from sitecal_shared.conformal.patients import (
    OUT_OF_DOMAIN,
    UNLABELLED,
    Decisions,
    ItemScores,
    Reason,
    Scores,
)
from sitecal_shared.metrics.masks import TABLE_SHAPE
from sitecal_shared.metrics.reliability import CONFIDENCE_BINS, confidence_bins
from sitecal_shared.study import Study

Tables = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Outcomes:
    """Labelled patients who neither trained nor tuned the model."""

    scores: Scores
    decisions: Decisions
    levels: Mapping[str, Ints]  # for each of the study's groups, an index in `Study.levels`


def group_table(study: Study, group: str, measure: str) -> str:
    """Named by position, so that a user's words never become an array's name."""
    return f"group{list(study.groups).index(group)}_{measure}"


def table_shapes(study: Study) -> dict[str, tuple[tuple[int, ...], type]]:
    """An axis of length 2 is (no, yes)."""
    if study.model.segments:
        return {"masks": (TABLE_SHAPE, float)}
    classes = len(study.classes)
    shapes: dict[str, tuple[tuple[int, ...], type]] = {
        # Every patient.
        "reasons": ((len(Reason),), int),
        "gate": ((2, 2), int),  # labelled out-of-domain × refused by the gate
        # In-domain patients, whatever the gate said.
        "confusion": ((classes, classes), int),  # true class × most probable class
        "logits": ((classes, 2, BINS), int),  # class × is the true one × its probability's bin
        "reliability": ((CONFIDENCE_BINS, 2), int),  # confidence × correct
        "confidence": ((CONFIDENCE_BINS,), float),  # the sum within each bin
        # Patients who passed the gate, under a guarantee.
        "coverage": ((classes + 1, 2), int),  # true class, out-of-domain last × covered
        "set_size": ((classes + 1,), int),
        # Patients who passed the gate, without one.
        "unguaranteed": ((2,), int),  # covered
        # Patients with a reported label.
        "reported": ((classes, 2), int),  # reported class × wrong
    }
    for group in study.groups:
        levels = len(study.levels(group))
        shapes[group_table(study, group, "accuracy")] = ((levels, 2), int)
        shapes[group_table(study, group, "coverage")] = ((levels, 2), int)
        shapes[group_table(study, group, "set_size")] = ((levels, classes + 1), int)
    return shapes


def tabulate(outcomes: Outcomes, study: Study) -> dict[str, NDArray[Any]]:
    """Every count is of patients: where they have several items, one at random stands for each."""
    scores, decisions, levels = outcomes.scores, outcomes.decisions, outcomes.levels
    if isinstance(scores, ItemScores):
        drawn = scores.one_each()
        scores, decisions = scores.take(drawn), decisions.take(drawn)
        levels = {group: level[drawn] for group, level in levels.items()}
    shapes = table_shapes(study)
    classes = len(study.classes)
    tables: dict[str, NDArray[Any]] = {}

    def add(name: str, rows: Flags, *axes: Ints | Flags) -> None:
        tables[name] = count_cells(shapes[name][0], *(axis[rows] for axis in axes))

    labels, in_domain = scores.labels, scores.labels != OUT_OF_DOMAIN
    covered, sizes = is_covered(scores, decisions), decisions.sets.sum(axis=1)
    unguaranteed = decisions.reasons == Reason.NO_GUARANTEE
    guaranteed = decisions.passed & ~unguaranteed
    top, confidence = scores.likeliest, scores.confidence
    correct = top == labels
    confidence_bin = confidence_bins(confidence)

    tables["reasons"] = np.array([np.sum(decisions.reasons == reason) for reason in Reason])
    tables["gate"] = count_cells((2, 2), ~in_domain, ~decisions.passed)
    add("confusion", in_domain, labels, top)
    column = np.arange(classes)
    tables["logits"] = count_cells(
        shapes["logits"][0],
        column,
        labels[in_domain, None] == column,
        bin_of(scores.probabilities[in_domain]),
    )
    add("reliability", in_domain, confidence_bin, correct)
    tables["confidence"] = np.bincount(
        confidence_bin[in_domain], confidence[in_domain], CONFIDENCE_BINS
    ).astype(np.float64)
    add("coverage", guaranteed, np.where(in_domain, labels, classes), covered)
    add("set_size", guaranteed, sizes)
    add("unguaranteed", decisions.passed & unguaranteed, covered)
    add("reported", decisions.reported, decisions.sets.argmax(axis=1), ~covered)
    for group in study.groups:
        level = levels[group]
        add(group_table(study, group, "accuracy"), in_domain, level, correct)
        add(group_table(study, group, "coverage"), guaranteed, level, covered)
        add(group_table(study, group, "set_size"), guaranteed, level, sizes)
    return tables


def summed(parts: Iterable[Tables]) -> Tables:
    """One site's tables are held at a time."""
    totals: dict[str, NDArray[Any]] = {}
    for tables in parts:
        totals = {name: totals.get(name, 0) + table for name, table in tables.items()}
    return totals


def is_covered(scores: Scores, decisions: Decisions) -> Flags:
    """Whether each set holds the true class. Never so for a gated or out-of-domain patient."""
    if np.any(scores.labels == UNLABELLED):
        raise ValueError("an unlabelled patient has no outcome to measure")
    in_set = decisions.sets[np.arange(len(scores)), scores.labels.clip(min=0)]
    return np.asarray(in_set & decisions.passed & (scores.labels != OUT_OF_DOMAIN))


def count_cells(shape: tuple[int, ...], *axes: Ints | Flags) -> Ints:
    cells = np.ravel_multi_index(tuple(axis.astype(np.int64) for axis in axes), shape)
    return np.bincount(cells.ravel(), minlength=math.prod(shape)).reshape(shape)
