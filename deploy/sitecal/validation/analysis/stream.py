"""Adapting over a stream of batches, and how far predictions depend on style."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from sitecal.validation.analysis.book import FEWEST_RESAMPLED, Book
from sitecal.validation.analysis.cohort import rows_of
from sitecal.validation.analysis.findings import Key
from sitecal.validation.analysis.measure import Measure, combined
from sitecal.validation.analysis.subgroups import Entries
from sitecal.validation.runs import BATCH, ON_ARRIVAL, VARIANCE, Condition, Run, scores_of
from sitecal_shared.arrays import Floats
from sitecal_shared.conformal.patients import entropy
from sitecal_shared.metrics.stream import batches_to_settle, swing
from sitecal_shared.metrics.weights import ratio

STEADINESS = ("batches_to_settle", "stream_swing")
BALANCED = "stream_balanced_accuracy"
FALL = "intervention_variance_fall"
FALL_FROM_REFERENCE = "intervention_variance_fall_from_reference"


def measure_variance(book: Book, key: Key, repeat: int, patients: pd.DataFrame) -> None:
    if VARIANCE in patients and not (found := patients.dropna(subset=VARIANCE)).empty:
        share = book.share(key.but(metric=VARIANCE), bounded=False)
        share.add(repeat, rows_of(found), found[VARIANCE].to_numpy(), np.ones(len(found)))


def variance_falls(
    measures: Mapping[Key, Measure], plain: Mapping[Key, Measure], variant: str, metric: str
) -> Entries:
    """From `variant`'s model, which at a left-out hospital is unadapted."""

    def fall(after: Floats, before: Floats) -> Floats:
        return 1 - ratio(after, before)

    for key, measure in list(measures.items()):
        start = key.but(variant=variant, condition=key.condition and Condition.UNADAPTED)
        if key.metric == VARIANCE and not key.minus and start != key:
            before = plain.get(start)
            if before and before.value > 0:
                yield key.but(metric=metric), combined(fall, measure, before)


def measure_stream(
    book: Book, key: Key, repeat: int, runs: Mapping[Condition, list[pd.DataFrame]]
) -> None:
    """The unadapted model is given the same batches."""
    for condition, frames in runs.items():
        if not (frames := [frame for frame in frames if BATCH in frame]):
            continue
        arrived = pd.concat(frames).dropna(subset=BATCH)
        said, doubt = (arrived[ON_ARRIVAL + name].to_numpy() for name in ("label", "entropy"))
        right = said == arrived["label"].to_numpy()
        scores = scores_of(pd.concat(runs[Condition.UNADAPTED]).loc[arrived.index], book.study)
        plain = scores.likeliest == scores.labels, entropy(scores.probabilities)
        where = key.but(condition=condition)
        _enter(book, where, repeat, arrived, right, doubt)
        _enter(book, where.but(minus=Condition.UNADAPTED), repeat, arrived, *plain)
        if condition is Condition.ADAPTED:
            _enter(book, key.but(condition=Condition.UNADAPTED), repeat, arrived, *plain)


def _enter(book: Book, key: Key, repeat: int, arrived: pd.DataFrame, *found: Floats) -> None:
    rows, batches = rows_of(arrived), arrived[BATCH].to_numpy(np.int64)
    # The first batch meets no adapter, so the whole stream's figures leave it out.
    parts = {key: batches > 1} | {
        key.but(factor=BATCH, level=str(batch)): batches == batch for batch in np.unique(batches)
    }
    for where, among in parts.items():
        for metric, values in zip(("stream_accuracy", "stream_entropy"), found, strict=True):
            kind = {"bounded": values.dtype == bool, "by_hospital": not where.level}
            share = book.share(where.but(metric=metric), **kind)
            share.add(repeat, rows[among], values[among], np.ones(among.sum()))
    later, labels = parts[key], arrived["label"].to_numpy()
    if classes := [later & (labels == label) for label in np.unique(labels[later])]:
        weights = book.cohort.weights_of(rows)
        recalls = [found[0][own] @ weights[own] / weights[own].sum(axis=0) for own in classes]
        sparse = min(own.sum() for own in classes) < FEWEST_RESAMPLED
        where = key.but(metric=BALANCED)
        book.average(where, repeat, np.mean(recalls, axis=0), rows[later], sparse=sparse)


def measure_settling(book: Book, key: Key, run: Run) -> None:
    accuracies = np.array(run.facts.stream_accuracies)
    if len(accuracies) > 2:
        for metric, figure in zip(STEADINESS, (batches_to_settle, swing), strict=True):
            where = key.but(metric=metric, hospital=run.key.left_out)
            book.average(where, run.key.repeat, float(figure(accuracies)), None)
