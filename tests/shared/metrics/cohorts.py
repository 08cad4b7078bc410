"""Synthetic outcomes for the tests of metrics, results and the report."""

import numpy as np
from scipy.special import softmax

from sitecal_shared.conformal.patients import OUT_OF_DOMAIN, Decisions, Reason, Scores
from sitecal_shared.metrics.tables import Outcomes
from sitecal_shared.study import Study

GROUPS = {"sex": ("female", "male"), "age": (50.0, 70.0)}


def make_study(classes=3, **settings):
    names = tuple(f"class {index}" for index in range(classes))
    return Study(**{"classes": names, "out_of_domain": ("normal",), "groups": GROUPS, **settings})


def make_scores(probabilities, labels):
    return Scores.of(probabilities, labels)


def make_decisions(sets, passed, guaranteed=True):
    sets, passed = np.asarray(sets, bool), np.asarray(passed, bool)
    sizes = sets.sum(axis=1)
    reasons = np.select(
        [~passed, np.full(len(sets), not guaranteed), sizes == 0, sizes == 1],
        [Reason.OUT_OF_DOMAIN, Reason.NO_GUARANTEE, Reason.EMPTY, Reason.SINGLE],
        Reason.MULTIPLE,
    )
    return Decisions(sets, passed, reasons)


def make_outcomes(study, patients, seed=0, *, guaranteed=True, cut=0.2):
    """Sets hold the classes whose probability reaches `cut`."""
    rng = np.random.default_rng(seed)
    classes = len(study.classes)
    labels = rng.choice(classes, patients, p=rng.dirichlet(np.full(classes, 3)))
    separation = 1.5 + np.log(classes) / 2
    logits = rng.normal(size=(patients, classes)) + separation * np.eye(classes)[labels]
    probabilities = softmax(separation * logits, axis=1)
    foreign = rng.random(patients) < (0.05 if study.out_of_domain else 0)
    passed = rng.random(patients) > np.where(foreign, 0.8, 0.05)
    levels = {}
    for group in study.groups:
        weights = np.append(np.ones(len(study.levels(group)) - 1), 0.05)
        levels[group] = rng.choice(len(weights), patients, p=weights / weights.sum())
    return Outcomes(
        make_scores(probabilities, np.where(foreign, OUT_OF_DOMAIN, labels)),
        make_decisions(probabilities >= cut, passed, guaranteed),
        levels,
    )


def add_tables(parts):
    return {name: sum(part[name] for part in parts) for name in parts[0]}
