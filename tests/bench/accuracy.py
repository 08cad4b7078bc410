"""Federated against pooled training, referrals and coverage, on real cohorts.

python -m tests.bench.accuracy DATA/kidney DATA/lung [--seeds 0 1 2 3 4] [--set KEY=VALUE]
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import sitecal
from sitecal_shared.metrics.rates import clopper_pearson
from sitecal_shared.settings_file import parse_assignments

NOT_A_HOSPITAL = "Other hospitals"


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def study(cases, cohort, seed, settings):
    """The predictions, every patient's split, and the results."""
    with TemporaryDirectory() as scratch:
        features = next(cohort.glob("features*"))
        done = sitecal.simulate(cases, features, f"{scratch}/out", seed=seed, settings=settings)
        splits = pd.concat(read(folder / "splits.csv") for folder in done.sites.values())
        return done.predictions(), splits.set_index("patient")["split"], done.results


def balanced_accuracy(predictions):
    top = predictions.filter(regex="^p_").idxmax(axis=1).str.removeprefix("p_")
    return (top == predictions["label"]).groupby(predictions["label"]).mean().mean()


def federated_and_pooled(cohort, seed, settings, *, pooled=True):
    cases = read(cohort / "cases.csv")
    start = time.perf_counter()
    predictions, splits, results = study(cases, cohort, seed, settings)
    training = results.training
    hospitals = predictions[predictions["site"] != NOT_A_HOSPITAL]
    figures = {
        "federated": balanced_accuracy(predictions),
        "referred": (hospitals["decision"] == "refer").mean(),
        "tuning loss": training.rounds[training.kept_round - 1].tuning,
        "kept round": training.kept_round,
        "adapted sites": sum(site.adaptation == "applied" for site in results.summaries),
        "seconds": time.perf_counter() - start,
    }
    if pooled:
        same_splits = cases["case_id"].map(splits).replace("predict", "test")
        one_site = cases.assign(site="pooled", split=same_splits)
        figures["pooled"] = balanced_accuracy(study(one_site, cohort, seed, settings)[0])
    return figures


def coverage_of_test_patients(cohort, seed, settings):
    """Covered and all, among a random quarter of the patients who pass the gate."""
    cases = read(cohort / "cases.csv")
    patients = np.random.default_rng(seed).permutation(sorted(set(cases["case_id"])))
    cases["split"] = np.where(cases["case_id"].isin(patients[::4]), "test", "")
    predictions = study(cases, cohort, seed, settings)[0]
    passed = predictions.query("split == 'test' and reason != 'out-of-domain'")
    return sum(row.label in row.set.split("|") for row in passed.itertuples()), len(passed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohorts", nargs="+", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--federated-only", action="store_true")
    given = parser.parse_args()
    settings, everything = parse_assignments(given.set), not given.federated_only
    for cohort in given.cohorts:
        table = pd.DataFrame(
            [federated_and_pooled(cohort, s, settings, pooled=everything) for s in given.seeds],
            index=list(given.seeds),
            dtype=float,
        )
        table.loc["mean"] = table.mean()
        print(cohort.name, table.round(4).to_string(), sep="\n", flush=True)
        if everything:
            counts = [coverage_of_test_patients(cohort, seed, settings) for seed in given.seeds]
            covered, total = (int(count) for count in np.sum(counts, axis=0))
            low, high = clopper_pearson(covered, total)
            print(
                f"test coverage {covered}/{total} = {covered / total:.4f} ({low:.3f}, {high:.3f})"
            )


if __name__ == "__main__":
    main()
