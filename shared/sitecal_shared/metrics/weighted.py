"""Metrics of single patients' probabilities, under many weightings of the patients at once.

Weights are patients × draws, and each metric has one value for each draw: NaN where it is
undefined. Every label must be a class's index.
"""

from dataclasses import dataclass

import numpy as np

from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.metrics.ranking import RANKING, ranking_metrics
from sitecal_shared.metrics.reliability import confidence_bins
from sitecal_shared.metrics.weights import group_sums, mean_of_defined, ratio, weighted_mean

# One class against the rest. Under the same name, `overall` has their mean over the classes.
BY_CLASS = (
    "auroc",
    "auprc",
    "sensitivity",
    "specificity",
    "sensitivity_at_90_specificity",
    "ppv",
    "npv",
    "f1",
)
_SIMULATIONS = 200


@dataclass(frozen=True)
class Classification:
    overall: dict[str, Floats]  # BY_CLASS, accuracy, balanced_accuracy, ece, brier and nll
    by_class: dict[str, Floats]  # classes × draws; NaN for a class without patients


def classification_metrics(probabilities: Floats, labels: Ints, weights: Floats) -> Classification:
    classes = probabilities.shape[1]
    top = probabilities.argmax(axis=1)
    by_class = _decision_metrics(top, labels, classes, weights)
    present = np.bincount(labels, minlength=classes) > 0
    total = weights.sum(axis=0)
    by_class |= {name: np.empty((classes, len(total))) for name in RANKING}
    for label in np.flatnonzero(present):
        ranked = ranking_metrics(probabilities[:, label], labels == label, weights, total=total)
        for name, values in ranked.items():
            by_class[name][label] = values
    for name in BY_CLASS:
        by_class[name][~present] = np.nan
    overall = {name: mean_of_defined(by_class[name]) for name in BY_CLASS}
    return Classification(
        overall={
            "accuracy": weighted_mean(top == labels, weights),
            "balanced_accuracy": overall["sensitivity"],
            **overall,
            "ece": expected_calibration_error(probabilities, labels, weights),
            "brier": weighted_mean(brier_losses(probabilities, labels), weights),
            "nll": weighted_mean(log_losses(probabilities, labels), weights),
        },
        by_class=by_class,
    )


def _decision_metrics(top: Ints, labels: Ints, classes: int, weights: Floats) -> dict[str, Floats]:
    true, called = group_sums(labels, classes, weights), group_sums(top, classes, weights)
    right = group_sums(labels, classes, weights, top == labels)
    # Summed from the other classes, so that "none" is exactly zero.
    others = 1 - np.eye(classes)
    not_true, not_called = others @ true, others @ called
    rightly_not = np.maximum(not_true - (called - right), 0)
    return {
        "sensitivity": ratio(right, true),
        "specificity": ratio(rightly_not, not_true),
        "ppv": ratio(right, called),
        "npv": ratio(rightly_not, not_called).clip(max=1),
        "f1": ratio(2 * right, true + called),
    }


def brier_losses(probabilities: Floats, labels: Ints) -> Floats:
    """Summed over the classes, so from 0 to 2."""
    true = probabilities[np.arange(len(labels)), labels]
    return np.asarray(np.square(probabilities).sum(axis=1) - 2 * true + 1).clip(min=0)


def log_losses(probabilities: Floats, labels: Ints) -> Floats:
    true = probabilities[np.arange(len(labels)), labels]
    return np.asarray(-np.log(true.clip(min=np.finfo(np.float64).eps)))


def expected_calibration_error(probabilities: Floats, labels: Ints, weights: Floats) -> Floats:
    confidence = probabilities.max(axis=1)
    surplus = (probabilities.argmax(axis=1) == labels) - confidence
    bins = confidence_bins(confidence)
    gaps = group_sums(bins, int(bins.max(initial=0)) + 1, weights, surplus)
    return ratio(np.abs(gaps).sum(axis=0), weights.sum(axis=0))


def ece_if_calibrated(probabilities: Floats, seed: int) -> float:
    """The mean ECE, on this many patients, of a model that is right as often as it says."""
    confidence = probabilities.max(axis=1)
    bins = confidence_bins(confidence)
    right = np.random.default_rng(seed).random((len(bins), _SIMULATIONS)) < confidence[:, None]
    gaps = group_sums(bins, int(bins.max()) + 1, right - confidence[:, None])
    return float(np.abs(gaps).sum(axis=0).mean() / len(bins))
