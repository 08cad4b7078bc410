"""Synthetic patients for the conformal tests."""

import numpy as np

from sitecal_shared.conformal.federation import federation_floors, score_histograms
from sitecal_shared.conformal.grid import BINS
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN, Scores
from sitecal_shared.settings.calibration import CalibrationSettings
from sitecal_shared.study import Study


def make_study(classes=2, **calibration):
    return Study(
        classes=tuple(f"c{index}" for index in range(classes)),
        out_of_domain=("normal",),
        groups={"sex": ("female", "male")},
        calibration=CalibrationSettings(**{"gate_share": 0.05, **calibration}),
    )


def no_floors(study):
    empty = np.zeros((len(study.classes), BINS), dtype=np.int64)
    return federation_floors(empty, sites=0, alpha=study.calibration.alpha)


def floors_from(study, *sites):
    summed = sum(score_histograms(site, study, gate=None) for site in sites)
    return federation_floors(summed, sites=len(sites), alpha=study.calibration.alpha)


def make_scores(probabilities, labels, *, ood=None, noise=None, level=None):
    patients = len(labels)
    return Scores.of(
        probabilities,
        np.asarray(labels, dtype=np.int64),
        ood=np.zeros(patients) if ood is None else np.asarray(ood, dtype=np.float64),
        noise=np.full(patients, 0.5) if noise is None else np.asarray(noise),
        level=np.zeros(patients, dtype=np.int64) if level is None else np.asarray(level),
    )


def scoring(scores, *, labels=None, classes=2, **columns):
    """Patients whose true labels have these LAC scores. Out-of-domain ones score as class 0."""
    scores = np.asarray(scores, dtype=np.float64)
    labels = np.zeros(len(scores), dtype=np.int64) if labels is None else np.asarray(labels)
    probabilities = np.repeat(scores[:, None] / (classes - 1), classes, axis=1)
    probabilities[np.arange(len(scores)), np.maximum(labels, 0)] = 1 - scores
    return make_scores(probabilities, labels, **columns)


def steps(patients):
    """Distinct scores that floats hold exactly: the k-th smallest is k/1024."""
    return np.arange(patients, 0, -1) / 1024


def binary(rng, patients, separation, *, share=0.5, out_of_domain=0.0):
    """Classes N(±separation/2, 1) with exact posteriors; strangers lie 2.5 SD further out."""
    labels = (rng.random(patients) < share).astype(np.int64)
    value = rng.normal((labels - 0.5) * separation)
    second = 1 / (1 + np.exp(-separation * value) * (1 - share) / share)
    strange = rng.random(patients) < out_of_domain
    return make_scores(
        np.column_stack([1 - second, second]),
        np.where(strange, OUT_OF_DOMAIN, labels),
        ood=rng.normal(2.5 * strange),
        noise=rng.random(patients),
        level=rng.integers(2, size=patients),
    )


def multiclass(rng, patients, shares, signal=2.0):
    labels = rng.choice(len(shares), size=patients, p=shares)
    logits = rng.normal(size=(patients, len(shares)))
    logits[np.arange(patients), labels] += signal
    odds = np.exp(signal * logits) * shares
    return make_scores(
        odds / odds.sum(axis=1, keepdims=True),
        labels,
        ood=rng.normal(size=patients),
        noise=rng.random(patients),
        level=rng.integers(2, size=patients),
    )


def covered(decisions, scores):
    in_set = decisions.sets[np.arange(len(scores)), np.maximum(scores.labels, 0)]
    return in_set & (scores.labels >= 0)
