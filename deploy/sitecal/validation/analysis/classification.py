"""A model's probabilities against the labels, before any threshold."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from sitecal.validation.analysis.book import FEWEST_RESAMPLED, Book
from sitecal.validation.analysis.cohort import rows_of
from sitecal.validation.analysis.findings import Key
from sitecal.validation.analysis.measure import Measure
from sitecal.validation.runs import scores_of
from sitecal_shared.metrics.weighted import BY_CLASS, classification_metrics, ece_if_calibrated
from sitecal_shared.seeds import derived_seed

TAKEN_FOR, TRUE_CLASS = "taken_for", "class: "
_OVER_CLASSES = (*BY_CLASS, "balanced_accuracy")
_MOST_RARE = 0.2  # of the classes, for a mean over classes to have an interval


def classify(
    book: Book,
    keys: Iterable[Key],
    repeat: int,
    patients: pd.DataFrame,
    *,
    by_class: bool = False,
    by_hospital: bool = True,
) -> None:
    """Enters the same figures under each key, overall and for each hospital."""
    if patients.empty:
        return
    keys, rows, scores = list(keys), rows_of(patients), scores_of(patients, book.study)
    weights = book.cohort.weights_of(rows)
    right = scores.probabilities.argmax(axis=1) == scores.labels
    for key in keys:
        accuracy = book.share(key.but(metric="accuracy"), by_hospital=by_hospital)
        accuracy.add(repeat, rows, right, np.ones(len(rows)))
    if by_class and book.is_reference:
        book.called.append(pd.Series(scores.likeliest, index=rows))
    scopes = book.cohort.scopes(rows) if by_hospital else {"": slice(None)}
    for hospital, within in scopes.items():
        probabilities, labels = scores.probabilities[within], scores.labels[within]
        found = classification_metrics(probabilities, labels, weights[within])
        floor = ece_if_calibrated(probabilities, derived_seed(book.plan.seed, "ece", repeat))
        overall = found.overall | {"ece_if_calibrated": np.array([floor])}
        del overall["accuracy"]
        sizes = np.unique_counts(labels).counts
        rare = bool(np.mean(sizes < FEWEST_RESAMPLED) > _MOST_RARE)
        for key in keys:
            for metric, values in overall.items():
                where = key.but(metric=metric, hospital=hospital)
                sparse = rare if metric in _OVER_CLASSES else len(labels) < FEWEST_RESAMPLED
                book.average(where, repeat, values, rows[within], sparse=sparse)
        if by_class and not hospital:
            for label, name in enumerate(book.study.classes):
                members = rows[labels == label]
                sparse = len(members) < FEWEST_RESAMPLED
                for metric, table in found.by_class.items():
                    where = keys[0].but(metric=metric, factor="class", level=name)
                    book.average(where, repeat, table[label], members, sparse=sparse)


def confusions(book: Book) -> Iterator[tuple[Key, Measure]]:
    """The share of each class that was taken for each other, and how many patients ever were."""
    if not book.called:
        return
    names, called = book.study.classes, pd.concat(book.called)
    rows, said = called.index.to_numpy(), called.to_numpy()
    totals = np.bincount(true := book.labels[rows])
    mistakes = pd.Series(rows, index=true * len(names) + said)[true != said]
    counts = mistakes.groupby(level=0).agg(["size", "nunique"])
    for pair, times, patients in counts.itertuples():
        label, other = divmod(pair, len(names))
        key = book.key.but(metric=TAKEN_FOR, factor=TRUE_CLASS + names[label], level=names[other])
        yield key, Measure(np.array([times / totals[label]]), np.array([np.nan]), int(patients))
