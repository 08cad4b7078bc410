"""Adapting a small CNN between the scanner domains of AMi-Br.

python -m tests.bench.pixels_mitosis adapt [--tuning] [--seeds 0 1 2] [--sources NAME ...]
python -m tests.bench.pixels_mitosis federate

`adapt` trains on one domain, and adapts to each of the others without labels. A third of each
domain's cases are for choosing settings (--tuning), and the figures come from the rest.
"""

import argparse
import logging
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score

import sitecal
from sitecal_client.adaptation.site import adapt_site
from sitecal_client.cases.cohort import build_cohort
from sitecal_client.cases.splits import keyed_uniform
from sitecal_client.folder import SiteFolder
from sitecal_client.patients import gather_patients
from sitecal_client.pixels.folder import open_images
from sitecal_client.release.release import load_release
from sitecal_client.release.scoring import pipeline_task
from sitecal_shared.settings.adaptation import AdaptationSettings
from tests.bench.pixels_data import changes, unpacked

CNN = {
    "label_level": "item",
    "model.head": "tile",
    "model.backbone.name": "test_resnet",
    "model.backbone.pixels": 64,
    "model.backbone.crop": 0.5,
    "training.rounds": 4,
    "training.steps": 75,
    "training.patients_per_step": 32,
    "training.learning_rate": 0.002,
}
PLAIN = {"adaptation.interventions": False, "adaptation.consistency_weight": 0}
METHODS = {
    "statistics": AdaptationSettings(steps=0),
    "tent": AdaptationSettings(method="tent"),
    "causal": AdaptationSettings(),
}


def trained(cases, patches, out, settings, seed):
    """The site folder of a model trained on four fifths of these cases, and tuned on the rest."""
    tunes = keyed_uniform(bytes([seed]), list(cases["patient"]), "tune") < 0.2
    cases = cases.assign(split=np.where(tunes, "tune", "train"))
    settings = settings | {"adaptation.method": "none"}
    (folder,) = sitecal.simulate(cases, patches, out, settings=settings, seed=seed).sites.values()
    return SiteFolder(folder)


def adapted(folder, cases, images, methods, seed):
    """Balanced accuracy at a new site: unadapted, and by each method without and with the guard."""
    release = load_release(folder)
    source, study = release.pipeline, release.manifest.study
    cohort = build_cohort(cases, study)
    patients = gather_patients(
        cohort, images, folder.settings(), store_folder=folder.bags, model=study.model
    )
    task, rows = pipeline_task(source, patients), np.arange(len(cohort))

    def accuracy(pipeline):
        said = pipeline.probabilities(task, rows).argmax(axis=1)
        return 100 * balanced_accuracy_score(cohort.labels, said)

    found = {"unadapted": accuracy(source)}
    for name, settings in methods.items():
        done = adapt_site(source, patients, settings, unlabelled=rows, labelled=rows[:0], seed=seed)
        found[name] = accuracy(done.candidate)
        found[f"{name}, guarded"] = found["unadapted" if done.pipeline is source else name]
    return found


def adapt(table, patches, scratch, asked):
    chooses = keyed_uniform(b"mitosis", list(table["patient"]), "settings") < 1 / 3
    targets, images, rows = table[chooses == asked.tuning], open_images(patches), []
    settings = CNN | ({} if asked.interventions else PLAIN) | changes(asked.set)
    for source in asked.sources or sorted(set(table["site"])):
        for seed in asked.seeds:
            own = table[table["site"] == source]
            folder = trained(own, patches, scratch / f"{source}-{seed}", settings, seed)
            for target, cases in targets[targets["site"] != source].groupby("site"):
                found = adapted(folder, cases, images, METHODS, seed)
                rows.append({"seed": seed, "source": source, "target": target, **found})
        print(f"With every source so far, after {source} and {time.process_time():.0f} s:")
        summarise(rows)


def summarise(rows):
    found = pd.DataFrame(rows).set_index(["seed", "source", "target"])
    gains = found.sub(found["unadapted"], axis=0)
    summary = {"accuracy": found.mean(), "gain": gains.mean(), "worst": gains.min()}
    by_seed = gains.groupby("seed").mean().T.add_prefix("seed ")
    print(pd.DataFrame(summary).join(by_seed).round(1))
    lead = found["causal"] - found["tent"]
    print(f"Of {len(lead)} runs, causal leads TENT in {sum(lead > 0)}, trails in {sum(lead < 0)}")


def federate(table, patches, scratch, asked):
    """Half of each domain's cases train or tune. Fewer would leave too few to calibrate."""
    draw = keyed_uniform(b"mitosis", list(table["patient"]), "split")
    split = np.select([draw < 0.4, draw < 0.5], ["train", "tune"], "calibrate")
    small = table.groupby("site")["patient"].transform("nunique") < 40
    roles = dict(zip(table["site"], np.where(small, "calibrate", "train").tolist(), strict=True))
    cases = table.assign(split=np.where(small, "calibrate", split))
    settings = CNN | {"training.rounds": 12, "training.steps": 24, "training.patients_per_step": 64}
    out = asked.out or scratch / "out"
    done = sitecal.simulate(
        cases, patches, out, settings=settings | changes(asked.set), roles=roles
    )
    predictions = done.predictions()
    predictions["held"] = [row.label in row.set.split("|") for row in predictions.itertuples()]
    for site in done.results.sites:
        own = predictions[predictions["site"] == site.name]
        calibration = load_release(SiteFolder(done.sites[site.name])).manifest.calibration
        print(
            f"{site.name}: {site.role}, {own['patient'].nunique()} cases calibrate, guarantee "
            f"{calibration.guarantee.holds}, thresholds {np.round(calibration.thresholds[0], 2)}, "
            f"a case's patches covered {own.groupby('patient')['held'].mean().mean():.3f}, "
            f"referred {(own['decision'] == 'refer').mean():.2f}, {site.adaptation.verdict}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["adapt", "federate"])
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--interventions", action="store_true", help="in training")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--sources", nargs="+")
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE")
    parser.add_argument("--out", type=Path)
    asked = parser.parse_args()
    logging.getLogger("sitecal").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        table, patches = unpacked("mitosis", Path(scratch))
        table = table.rename(columns={"domain": "site", "case_id": "patient"})
        table = table[["site", "patient", "slide", "label"]]
        (adapt if asked.job == "adapt" else federate)(table, patches, Path(scratch), asked)
    print(f"{time.process_time():.0f} core-seconds")


if __name__ == "__main__":
    main()
