"""Adaptation at real hospitals with other class mixes, and what interventions in training do.

python -m tests.bench.adaptation mixes DATA/kidney [--seeds 0] [--folds 2]
python -m tests.bench.adaptation interventions DATA/kidney [--seeds 0 1 2]
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import sitecal
from sitecal_client.adaptation.site import adapt_site
from sitecal_client.adaptation.variance import intervention_variances
from sitecal_client.cases.cohort import build_cohort
from sitecal_client.cases.table import read_cases
from sitecal_client.folder import SiteFolder
from sitecal_client.patients import gather_patients, site_features
from sitecal_client.release.release import load_release
from sitecal_client.release.scoring import pipeline_task
from sitecal_shared.settings.adaptation import AdaptationSettings
from tests.bench.accuracy import NOT_A_HOSPITAL, balanced_accuracy, read

FEWEST_OF_A_CLASS = 16
PLAIN = {"adaptation.interventions": False, "adaptation.consistency_weight": 0}


def simulate(cases, cohort, scratch, seed, settings):
    features = next(cohort.glob("features*"))
    return sitecal.simulate(cases, features, Path(scratch, "out"), seed=seed, settings=settings)


def site_of(done, name, cases):
    """Its pipeline, and these of its cases with their labels."""
    folder = SiteFolder(done.sites[name])
    settings, study = folder.settings(), done.results.study
    patients = gather_patients(
        build_cohort(read_cases(cases[cases["site"] == name]), study),
        site_features(folder, settings),
        settings,
        store_folder=folder.root / "measured",
    )
    return load_release(folder).pipeline, patients


def samples(labels, rng):
    """Names, with whom to adapt on and whom to measure."""
    everyone = rng.permutation(len(labels))
    yield "as it is", everyone, everyone
    yield "half, measured on the rest", *np.array_split(everyone, 2)
    yield "12 patients", everyone[:12], everyone[:12]
    counts = np.bincount(labels)
    even = max(counts[counts > 0].min(), 12)
    rows = np.concatenate([everyone[labels[everyone] == label][:even] for label in set(labels)])
    yield "even mix", rows, rows
    for label in np.flatnonzero(counts >= FEWEST_OF_A_CLASS):
        own, others = everyone[labels[everyone] == label], everyone[labels[everyone] != label]
        for share in (0.8, 0.95, 1):
            rows = np.r_[own, others[: round(len(own) * (1 - share) / share)]]
            yield f"{share:.0%} of one class", rows, rows


def gains(source, patients, seed):
    task, labels = pipeline_task(source, patients), patients.cohort.labels
    for name, seen, measured in samples(labels, np.random.default_rng(seed)):
        adapted = adapt_site(
            source, patients, AdaptationSettings(), unlabelled=seen, labelled=seen[:0], seed=seed
        )
        before, guarded, unguarded = (
            100 * pd.Series(one.probabilities(task, measured).argmax(axis=1) == labels[measured])
            for one in (source, adapted.pipeline, adapted.candidate)
        )
        yield {
            "sample": name,
            "unadapted": before.mean(),
            "gain": (guarded - before).mean(),
            "balanced gain": (guarded - before).groupby(labels[measured]).mean().mean(),
            "unguarded gain": (unguarded - before).mean(),
        }


def mixes(cohort, seeds, folds):
    cases, found = read(cohort / "cases.csv"), []
    hospitals = sorted(set(cases["site"]) - {NOT_A_HOSPITAL})
    folds = folds or len(hospitals)
    for seed in seeds:
        for left_out in (hospitals[first::folds] for first in range(folds)):
            blind = cases.assign(label=cases["label"].mask(cases["site"].isin(left_out), ""))
            with TemporaryDirectory() as scratch:
                settings = {"adaptation.method": "none", "classes": sorted(set(cases["label"]))}
                done = simulate(blind, cohort, scratch, seed, settings)
                for name in left_out:
                    found += gains(*site_of(done, name, cases), seed)
    by_sample = pd.DataFrame(found).groupby("sample", sort=False)
    return by_sample.mean().assign(worst=by_sample["gain"].min(), samples=by_sample.size())


def interventions(cohort, seeds, folds):
    cases, found = read(cohort / "cases.csv"), []
    for seed in seeds:
        for name, settings in {"plain": PLAIN, "default": {}}.items():
            with TemporaryDirectory() as scratch:
                start = time.process_time()
                done = simulate(cases, cohort, scratch, seed, settings)
                seconds, predictions, variances = (
                    time.process_time() - start,
                    done.predictions(),
                    [],
                )
                held_out = cases[cases["case_id"].isin(predictions["patient"])]
                for site in done.sites:
                    pipeline, patients = site_of(done, site, held_out)
                    task, rows = pipeline_task(pipeline, patients), np.arange(len(patients.cohort))
                    variances += list(intervention_variances(pipeline, task, rows, seed=seed))
            found.append((name, np.mean(variances), balanced_accuracy(predictions), seconds))
    columns = ["training", "variance", "balanced accuracy", "CPU seconds"]
    return pd.DataFrame(found, columns=columns).groupby("training").mean()


if __name__ == "__main__":
    measures = {"mixes": mixes, "interventions": interventions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--folds", type=int, help="leave hospitals out in this many groups")
    given = parser.parse_args()
    print(measures[given.measure](given.cohort, given.seeds, given.folds).round(5).to_string())
