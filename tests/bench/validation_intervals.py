"""How often a validation's 95% intervals hold the truth, on fresh synthetic cohorts.

The truth is each figure's mean over all the cohorts.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from sitecal.validation.analysis.findings import OWN, Key
from sitecal.validation.plan import Arm
from tests.deploy.validation.made_up import Site, findings_of

KEY = Key("Default")
SETS, POOLED = KEY.but(rule=OWN, alpha=0.1), KEY.but(rule="pooled", alpha=0.1)
FIGURES = {
    "accuracy": KEY.but(metric="accuracy"),
    "balanced accuracy": KEY.but(metric="balanced_accuracy"),
    "AUROC": KEY.but(metric="auroc"),
    "NLL": KEY.but(metric="nll"),
    "ECE": KEY.but(metric="ece"),
    "difference in accuracy": KEY.but(metric="accuracy", minus=Arm.HOSPITAL_ONLY),
    "referred": SETS.but(metric="referred"),
    "referred, one hospital": SETS.but(metric="referred", hospital="Hard"),
    "set size": SETS.but(metric="set_size"),
    "error among reported": SETS.but(metric="reported_error"),
    "pooled threshold: coverage, one hospital": POOLED.but(metric="coverage", hospital="Hard"),
    "pooled threshold: referred, one hospital": POOLED.but(metric="referred", hospital="Hard"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=200)
    sites = {"Easy": Site(200, 2.2, held_out=0.5), "Hard": Site(120, 1.2, held_out=0.5)}
    skills, found = {Arm.FEDERATED: 1, Arm.HOSPITAL_ONLY: 0.8}, []
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(parser.parse_args().cohorts):
            findings = findings_of(Path(folder), sites, seed=seed, skills=skills, repeats=3)
            found.append([findings.figures[key] for key in FIGURES.values()])
    for name, figures in zip(FIGURES, zip(*found, strict=True), strict=True):
        values = np.array([figure.value for figure in figures])
        low, high = np.array([(figure.interval.low, figure.interval.high) for figure in figures]).T
        held = np.mean((low <= values.mean()) & (values.mean() <= high))
        width = np.mean(high - low) / (2 * 1.96 * values.std())
        print(f"{name}: held in {held:.1%}, and {width:.2f} times as wide as needed")


if __name__ == "__main__":
    main()
