"""A model's probabilities against the labels, before any threshold."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from sitecal.validation.analysis.book import Book
from sitecal.validation.analysis.cohort import rows_of
from sitecal.validation.analysis.findings import Key
from sitecal.validation.runs import scores_of
from sitecal_shared.metrics.weighted import classification_metrics, ece_if_calibrated
from sitecal_shared.seeds import derived_seed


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
    scopes = book.cohort.scopes(rows) if by_hospital else {"": slice(None)}
    for hospital, within in scopes.items():
        probabilities, labels = scores.probabilities[within], scores.labels[within]
        found = classification_metrics(probabilities, labels, weights[within])
        floor = ece_if_calibrated(probabilities, derived_seed(book.plan.seed, "ece", repeat))
        overall = found.overall | {"ece_if_calibrated": np.array([floor])}
        del overall["accuracy"]
        for key in keys:
            for metric, values in overall.items():
                where = key.but(metric=metric, hospital=hospital)
                book.average(where, repeat, values, rows[within])
        if by_class and not hospital:
            for label, name in enumerate(book.study.classes):
                members = rows[labels == label]
                for metric, table in found.by_class.items():
                    where = keys[0].but(metric=metric, factor="class", level=name)
                    book.average(where, repeat, table[label], members)
