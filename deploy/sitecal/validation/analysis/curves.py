"""The points of ROC curves and reliability diagrams, over all repeats."""

import numpy as np
import pandas as pd

from sitecal.validation.analysis.book import Book
from sitecal.validation.analysis.cohort import rows_of
from sitecal.validation.analysis.findings import Key
from sitecal.validation.runs import scores_of
from sitecal_shared.arrays import Flags, Floats
from sitecal_shared.metrics.reliability import confidence_bins

FALSE_POSITIVE_RATE, CONFIDENCE_BIN = "false positive rate", "confidence bin"
RATES = (*(step / 100 for step in range(10)), *(step / 20 for step in range(2, 21)))


def trace_curves(book: Book, key: Key, repeat: int, patients: pd.DataFrame) -> None:
    rows, scores = rows_of(patients), scores_of(patients, book.study)
    right, bins = scores.likeliest == scores.labels, confidence_bins(scores.confidence)
    for index in np.unique(bins):
        within, where = bins == index, key.but(factor=CONFIDENCE_BIN, level=str(index + 1))
        for metric, values in {"bin_accuracy": right, "bin_confidence": scores.confidence}.items():
            share = book.share(where.but(metric=metric), by_hospital=False)
            share.add(repeat, rows[within], values[within], np.ones(within.sum()))
    present = np.unique(scores.labels)
    if len(present) > 1:
        curves = [_roc(scores.probabilities[:, label], scores.labels == label) for label in present]
        for rate, sensitivity in zip(RATES, np.mean(curves, axis=0), strict=True):
            where = key.but(metric="roc_sensitivity", factor=FALSE_POSITIVE_RATE, level=str(rate))
            book.average(where, repeat, sensitivity, rows)


def _roc(score: Floats, positive: Flags) -> Floats:
    """Sensitivity at each of RATES. Ties are crossed in a straight line, as AUROC counts them."""
    _, rank = np.unique(-score, return_inverse=True)
    false, true = (
        np.r_[0, np.bincount(rank, kind).cumsum()] / kind.sum() for kind in (~positive, positive)
    )
    return np.asarray(np.interp(np.add(RATES, 1e-12), false, true))
