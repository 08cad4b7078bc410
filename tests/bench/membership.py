"""How well the summed statistics tell who trained, as an AUROC: 0.5 is not at all.

python -m tests.bench.membership DATA/kidney DATA/lung

The attacker holds a candidate's embedding, class and site, and as a reference every patient who
is neither a training patient nor one of 100 candidates who did not train.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

from sitecal_client.bags.features import open_features
from sitecal_client.bags.store import pack
from sitecal_shared.conformal.mahalanobis import projection
from tests.bench.accuracy import read

TRAINING_PATIENTS, OUTSIDERS, SEEDS, RIDGE = (150, 430), 100, 5, 0.02


def attack(means, labels, sites, patients, seed):
    order = np.random.default_rng(seed).permutation(len(means))
    trained, outsiders, reference = np.split(order, [patients, patients + OUTSIDERS])
    means = (means - means.mean(axis=0)) / means.std(axis=0)
    design = np.c_[labels, sites]
    residuals = means - design @ np.linalg.lstsq(design, means)[0]
    expected = residuals[reference].T @ residuals[reference] / len(reference)
    surplus = residuals[trained].T @ residuals[trained] / patients - expected

    def whitened(basis):
        """Each patient's direction under the reference's metric, back in the full width."""
        inverse = np.linalg.inv(basis.T @ expected @ basis + RIDGE * np.eye(basis.shape[1]))
        vectors = residuals @ basis @ inverse @ basis.T
        return vectors / np.sqrt((vectors * residuals).sum(axis=1, keepdims=True))

    def class_means(rows, values):
        return labels[rows].T @ values[rows] / labels[rows].sum(axis=0)[:, None]

    width = means.shape[1]
    gate = whitened(np.linalg.qr(projection(width, patients, seed)).Q)
    classes = whitened(np.linalg.qr(class_means(trained, means).T).Q)
    moved = labels @ (class_means(trained, residuals) - class_means(reference, residuals))
    scores = {
        "the gate's scatter": (gate @ surplus * gate).sum(axis=1),
        "class sums": (whitened(np.eye(width)) * moved).sum(axis=1),
        "what the residuals add": (gate @ surplus * classes).sum(axis=1),
    }
    pairs = patients * OUTSIDERS
    return {
        name: mannwhitneyu(score[trained], score[outsiders]).statistic / pairs
        for name, score in scores.items()
    }


def aurocs(cohort):
    cases = read(cohort / "cases.csv").drop_duplicates("case_id")
    with TemporaryDirectory() as scratch:
        features = open_features(next(cohort.glob("features*")))
        means = np.array(pack(features, list(cases["slide_id"]), Path(scratch, "bags")).means)
    labels, sites = (pd.get_dummies(cases[name]).to_numpy(float) for name in ("label", "site"))
    for patients in TRAINING_PATIENTS:
        each = pd.DataFrame(attack(means, labels, sites, patients, seed) for seed in range(SEEDS))
        yield each.mean().rename(f"{cohort.name}, {patients} trained")


if __name__ == "__main__":
    rows = [row for cohort in sys.argv[1:] for row in aurocs(Path(cohort))]
    print(pd.DataFrame(rows).round(2).to_string())
