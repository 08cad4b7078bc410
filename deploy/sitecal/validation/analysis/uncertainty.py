"""Whether a model's uncertainty points at its errors, and what deferring on it would remove."""

from typing import get_args

import numpy as np
import pandas as pd

from sitecal.validation.analysis.book import FEWEST_RESAMPLED, Book
from sitecal.validation.analysis.cohort import measured, rows_of
from sitecal.validation.analysis.findings import Key
from sitecal.validation.runs import Run, scores_of
from sitecal_shared.arrays import Floats
from sitecal_shared.conformal.tuning import deferral_cutoff
from sitecal_shared.metrics.ranking import ranking_metrics
from sitecal_shared.roles import Split
from sitecal_shared.settings.calibration import Uncertainty

DEFERRED = 0.1  # unless the study has a share of its own
CONFIDENT = 0.8  # an error is confident when its label has at least this probability
KEPT_SHARES = tuple(step / 20 for step in range(4, 21))
KEPT = "share kept"
UNCERTAINTY = "uncertainty"


def detect_errors(book: Book, key: Key, repeat: int, patients: pd.DataFrame) -> None:
    """By the uncertainty that the study defers on, and by each kind."""
    if patients.empty:
        return
    rows, scores = rows_of(patients), scores_of(patients, book.study)
    wrong, weights = scores.likeliest != scores.labels, book.cohort.weights_of(rows)
    chosen, key = book.study.calibration.defer_by, key.but(metric="error_detection_auroc")
    sparse = bool(min(wrong.sum(), (~wrong).sum()) < FEWEST_RESAMPLED)
    for kind in get_args(Uncertainty):
        auroc = ranking_metrics(scores.uncertainty(kind), wrong, weights)["auroc"]
        book.average(key.but(factor=UNCERTAINTY, level=kind), repeat, auroc, rows, sparse=sparse)
        if kind == chosen:
            book.average(key, repeat, auroc, rows, sparse=sparse)


def defer(book: Book, key: Key, run: Run, patients: pd.DataFrame) -> None:
    held_out, repeat, settings = measured(patients), run.key.repeat, book.study.calibration
    if held_out.empty:
        return
    settings = settings.model_copy(update={"defer": settings.defer or DEFERRED})
    # As in use: each site's cut-off is from its own tuning patients, and without one none defers.
    tuning = patients[(patients["split"] == Split.TUNE) & (patients["label"] >= 0)]
    cutoffs = {
        site: deferral_cutoff(scores_of(rows, book.study), settings)
        for site, rows in tuning.groupby("site", sort=False)
    }
    rows, scores = rows_of(held_out), scores_of(held_out, book.study)
    doubt, wrong = scores.uncertainty(settings.defer_by), scores.likeliest != scores.labels
    deferred = doubt > held_out["site"].map(cutoffs).to_numpy(np.float64, na_value=np.inf)
    for metric, (counted, among) in {
        "deferred": (deferred, np.ones_like(wrong)),
        "accuracy_after_deferral": (~wrong, ~deferred),
        "errors_deferred": (deferred, wrong),
        "confident_errors_deferred": (deferred, wrong & (scores.confidence >= CONFIDENT)),
        "errors_above_95th_percentile": (doubt > np.quantile(doubt, 0.95), wrong),
    }.items():
        book.share(key.but(metric=metric)).add(repeat, rows, counted & among, among)
    # Cut-offs defer more or fewer than was asked, so models are also compared at an equal share.
    removed = wrong * (1 - _kept(doubt, 1 - DEFERRED))
    book.share(key.but(metric="errors_in_most_uncertain_tenth")).add(repeat, rows, removed, wrong)
    for share in KEPT_SHARES:
        kept = _kept(doubt, share)
        where = key.but(metric="error_among_kept", factor=KEPT, level=str(share))
        book.share(where, by_hospital=False).add(repeat, rows, wrong * kept, kept)


def _kept(doubt: Floats, share: float) -> Floats:
    """The least uncertain. Tied patients are kept in equal part, so their order decides nothing."""
    _, tie, ties = np.unique(doubt, return_inverse=True, return_counts=True)
    return np.asarray(((share * len(doubt) - (ties.cumsum() - ties)) / ties).clip(0, 1)[tie])


def count_cost(book: Book, key: Key, run: Run) -> None:
    cost = run.facts.cost
    figures = {
        "training_seconds": cost.training_seconds,
        "adapting_seconds": cost.adapting_seconds,
        "scoring_ms_per_patient": 1000 * cost.scoring_seconds / len(run.patients),
        "weights": cost.weights,
    }
    for metric, value in figures.items():
        book.average(key.but(metric=metric), run.key.repeat, float(value), None)
