"""Coverage when a fifth of each hospital's cases are other cancers, with and without defences.

python -m tests.bench.domain $SITECAL_TEST_DATA 3
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import sitecal
from sitecal_client.cases.columns import Columns
from sitecal_client.folder import SiteFolder
from sitecal_client.release.basis import load_basis
from sitecal_client.release.manifest import load_manifest
from sitecal_client.release.predict import predict
from sitecal_shared.conformal.calibration import study_with
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN, Scores
from sitecal_shared.conformal.resampling import Hospital, draw_splits, resample

MIXTURES, SPLITS, CALIBRATING, LARGER = 20, 100, 0.9, 35
DEFENCES = {"none": (False, False), "gate": (True, False), "gate and risk control": (True, True)}


def federate(data, cohort, seed, out):
    """The study, and each site's held-out patients, tuning and scores for the other cancers."""
    own, other = data / cohort, data / "other-cancers"
    settings = {"out_of_domain": ["Other cancer"]}
    done = sitecal.simulate(own / "cases.csv", own / "features", out, settings=settings, seed=seed)
    sites = []
    for folder in map(SiteFolder, done.sites.values()):
        manifest = load_manifest(folder)
        table = predict(folder, other / "cases.csv", other / "features", columns=Columns()).table
        labels, ood = np.full(len(table), OUT_OF_DOMAIN), table["ood_score"].to_numpy()
        strangers = Scores.of(table.filter(regex="^p_"), labels, ood=ood)
        held_out = load_basis(folder, manifest.name).scores
        sites.append((held_out, manifest.calibration.tuning, strangers))
    return manifest.study, sites


def mixed(study, sites, rng):
    """One row of counts for each site and defence."""
    hospitals = []
    for own, tuning, strangers in sites:
        chosen = rng.permutation(len(strangers))[: round(len(own) / 4)]
        hospitals.append(Hospital(Scores.joined([own, strangers.take(chosen)]), tuning))
    splits = [draw_splits(hospital, CALIBRATING, SPLITS, rng) for hospital in hospitals]
    for defence, (gate, controlled) in DEFENCES.items():
        # Risk control applies only where the study names out-of-domain labels.
        labels = study.out_of_domain if controlled else ()
        variant = study_with(study, gate=gate).model_copy(update={"out_of_domain": labels})
        tallies = resample(hospitals, splits, variant, [0.1], ["auto"])["auto", 0.1]
        for hospital, tally in zip(hospitals, tallies, strict=True):
            counts, in_domain = tally.patients, hospital.scores.labels >= 0
            yield {
                "defence": defence,
                "sites": "larger" if in_domain.sum() >= LARGER else "smaller",
                "guaranteed": counts.guaranteed.sum(),
                "covered": counts.guaranteed_covered.sum(),
                "passed": counts.passed.sum(),
                "in_domain": counts.tested[in_domain].sum(),
                "reported": counts.reported[in_domain].sum(),
            }


def main(data, seeds):
    for cohort in ("kidney", "lung"):
        rows, aurocs = [], []
        for seed in range(1, seeds + 1):
            with tempfile.TemporaryDirectory() as scratch:
                study, sites = federate(data, cohort, seed, Path(scratch) / "out")
            everyone = Scores.joined([part for site in sites for part in site[::2]])
            aurocs.append(roc_auc_score(everyone.labels == OUT_OF_DOMAIN, everyone.ood))
            rng = np.random.default_rng(seed)
            rows += [row for _ in range(MIXTURES) for row in mixed(study, sites, rng)]
        total = pd.DataFrame(rows).groupby(["sites", "defence"], sort=False).sum()
        figures = {
            "coverage, given a guarantee": total.covered / total.guaranteed,
            "guarantee given": total.guaranteed / total.passed,
            "in-domain reported": total.reported / total.in_domain,
        }
        print(f"{cohort}: AUROC {np.mean(aurocs):.3f} (seeds: {np.round(aurocs, 3)})")
        print(pd.DataFrame(figures).round(3).to_string(), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
