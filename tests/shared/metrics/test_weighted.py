import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk

from sitecal_shared.metrics.weighted import classification_metrics, ece_if_calibrated


def patients(seed, count, classes, *, tied):
    rng = np.random.default_rng(seed)
    labels = np.r_[np.arange(classes), rng.integers(classes, size=count)]
    logits = rng.normal(size=(len(labels), classes)) + np.eye(classes)[labels]
    odds = np.exp(logits.round() if tied else logits)
    weights = np.c_[np.ones(len(labels)), rng.exponential(size=len(labels))]
    return odds / odds.sum(axis=1, keepdims=True), labels, weights


def by_sklearn(probabilities, labels, weights):
    top, classes = probabilities.argmax(axis=1), probabilities.shape[1]
    truth, weighted = np.eye(classes)[labels], {"sample_weight": weights}
    macro = {"average": "macro", "zero_division": np.nan, **weighted}

    def at_90(label):
        false, true, _ = sk.roc_curve(
            truth[:, label], probabilities[:, label], drop_intermediate=False, **weighted
        )
        return true[false <= 0.1 + 1e-12].max()

    def of_the_rest(score):
        return np.nanmean(
            [score(labels != y, top != y, zero_division=np.nan, **weighted) for y in range(classes)]
        )

    return {
        "accuracy": sk.accuracy_score(labels, top, **weighted),
        "balanced_accuracy": sk.balanced_accuracy_score(labels, top, **weighted),
        "auroc": sk.roc_auc_score(truth, probabilities, **weighted),
        "auprc": sk.average_precision_score(truth, probabilities, **weighted),
        "f1": sk.f1_score(labels, top, **macro),
        "sensitivity": sk.recall_score(labels, top, **macro),
        "ppv": sk.precision_score(labels, top, **macro),
        "specificity": of_the_rest(sk.recall_score),
        "npv": of_the_rest(sk.precision_score),
        "sensitivity_at_90_specificity": np.mean([at_90(label) for label in range(classes)]),
        "brier": sk.brier_score_loss(labels, probabilities, scale_by_half=False, **weighted),
        "nll": sk.log_loss(labels, probabilities, **weighted),
    }


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.integers(0, 60), st.integers(2, 4), st.booleans())
def test_metrics_equal_scikit_learns_with_and_without_weights(seed, count, classes, tied):
    probabilities, labels, weights = patients(seed, count, classes, tied=tied)
    found = classification_metrics(probabilities, labels, weights).overall
    for draw in range(2):
        for name, expected in by_sklearn(probabilities, labels, weights[:, draw]).items():
            assert found[name][draw] == pytest.approx(expected, abs=1e-9), name


def test_a_class_without_patients_is_left_out_of_the_means():
    probabilities = np.array([[0.8, 0.1, 0.1], [0.2, 0.3, 0.5], [0.1, 0.8, 0.1]])
    found = classification_metrics(probabilities, np.array([0, 1, 1]), np.ones((3, 1)))
    assert np.isnan(found.by_class["f1"][2, 0])
    assert found.overall["f1"][0] == pytest.approx((1 + 2 / 3) / 2)
    assert found.overall["balanced_accuracy"][0] == 0.75


def test_one_class_has_an_accuracy_but_no_auroc():
    probabilities = np.array([[0.8, 0.2], [0.4, 0.6]])
    found = classification_metrics(probabilities, np.array([0, 0]), np.ones((2, 1))).overall
    assert found["accuracy"][0] == 0.5
    assert np.isnan([found["auroc"], found["specificity"]]).all()


def test_ece_adds_each_bins_gap():
    probabilities = np.array([[0.9, 0.1], [0.9, 0.1], [0.45, 0.55]])
    found = classification_metrics(probabilities, np.array([0, 1, 1]), np.ones((3, 1)))
    assert found.overall["ece"][0] == pytest.approx((0.8 + 0.45) / 3)


def test_a_calibrated_models_ece_is_that_of_a_binomial_count():
    expected = np.sqrt(2 / np.pi * 0.8 * 0.2 / 400)
    assert ece_if_calibrated(np.tile([0.8, 0.2], (400, 1)), 0) == pytest.approx(expected, rel=0.15)
