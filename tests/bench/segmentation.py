"""Gland segmentation on GlaS, federated over three sites. It needs SITECAL_TEST_DATA.

python -m tests.bench.segmentation accuracy OUT     test figures, and a sheet of masks and maps
python -m tests.bench.segmentation ablations OUT    each part left out, also under another stain
python -m tests.bench.segmentation grades OUT       benign or malignant, with Grad-CAM
python -m tests.bench.segmentation speed OUT        beside a plain loop with PIL augmentation

A study that is already in OUT is not run again.
"""

import argparse
import os
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from PIL import Image
from sklearn.metrics import roc_auc_score

import sitecal
from sitecal.simulation.pictures import simulated_sites, write_comparison
from sitecal_client.adaptation.site import adapt_site
from sitecal_client.cases.cohort import build_cohort
from sitecal_client.cases.table import read_cases
from sitecal_client.folder import SiteFolder
from sitecal_client.patients import gather_patients
from sitecal_client.pixels import stains
from sitecal_client.release.release import load_release
from sitecal_client.segmentation.cases import site_regions
from sitecal_client.segmentation.predict import predict_masks
from sitecal_client.segmentation.scoring import mask_scores
from sitecal_shared.metrics.overlap import dice
from sitecal_shared.report.masks import mask_lines
from sitecal_shared.results import Results
from sitecal_shared.roles import Split
from sitecal_shared.storage.documents import load_document
from tests.bench import glas, segmentation_speed
from tests.bench.pixels_data import changes

PRESET = "uad-fm-glands"
NO_INTERVENTIONS = {"adaptation.interventions": False, "adaptation.consistency_weight": 0}
ABLATIONS = {
    "whole": {},
    "no-variational-head": {"model.output": "softmax"},
    "no-interventions": NO_INTERVENTIONS,
    "neither": {"model.output": "softmax", **NO_INTERVENTIONS},
}
OTHER_STAIN = (0.6, 1.5, 1)  # the strength of haematoxylin, eosin and the remainder
GRADES = {
    "label_level": "item",
    "model.head": "tile",
    "model.backbone": {"name": "resnet18.a1_in1k", "pixels": 192, "trained_stages": 2},
    "training.method": "fedavg",
    "training.rounds": 6,
    "training.steps": 6,
    "training.patients_per_step": 24,
    "training.learning_rate": 0.001,
}


def studied(cases, asked, name, settings, preset=PRESET):
    out, start = asked.out / name, time.process_time()
    if not out.exists():
        given = {"preset": preset, "settings": settings | changes(asked.set), "seed": asked.seed}
        sitecal.simulate(cases, asked.out / "glas", out, roles=glas.ROLES, **given)
        print(f"{name}: {time.process_time() - start:.0f} core-seconds")
    return load_document(out / "results.json", Results)


def accuracy(cases, asked):
    results = studied(cases, asked, "whole", {})
    print(*mask_lines(results.test.masks), sep="\n")
    folders = simulated_sites(asked.out / "whole")
    patients = pd.concat(pd.read_csv(folder.predictions) for folder in folders)
    print(patients.query("split == 'test'")[["site", "patient", "dice"]].to_string(index=False))
    images = pd.concat(_drawn(folder, cases, asked.out) for folder in folders)
    print(f"Dice by image: {images['dice'].mean():.3f}")
    print(images.groupby("label")["dice"].agg(["mean", "min", "size"]).round(3))
    ranked = images.sort_values("dice")
    _sheet(ranked.iloc[np.linspace(0, len(ranked) - 1, 6).astype(int)], asked.out)


def _drawn(folder, cases, out):
    """By the route of `sitecal site predict`."""
    name = folder.settings().name
    own, table = cases[(cases["site"] == name) & (cases["split"] == "test")], out / f"{name}.csv"
    if not table.exists():
        predict_masks(folder, own, out / "glas", table)
    rows = pd.read_csv(table).merge(own[["slide", "label"]])
    pairs = (_masks(row, out) for row in rows.itertuples())
    return rows.assign(dice=[float(dice((a & b).sum(), a.sum(), b.sum())) for a, b in pairs])


def _masks(row, out):
    files = out / row.folder / "mask.png", out / "glas" / "masks" / f"{row.slide}.png"
    return [np.asarray(Image.open(file)) > 0 for file in files]


def _sheet(rows, out):
    """From the worst image to the best."""
    figure = Figure((17, 2.3 * len(rows)), layout="constrained")
    for row, panels in zip(rows.itertuples(), figure.subplots(len(rows), 5), strict=True):
        mask, truth = _masks(row, out)
        panels[0].imshow(Image.open(out / row.folder / "preview.jpg"))
        panels[0].set_ylabel(f"{row.slide}, {row.label}\nDice {row.dice:.3f}")
        panels[1].imshow(np.stack([mask, truth, truth], axis=2) * 255)
        panels[1].set_title("Red: extra. Cyan: missed", size=9)
        for axes, name in zip(panels[2:], ("epistemic", "aleatoric", "total"), strict=True):
            nats = np.asarray(Image.open(out / row.folder / f"{name}.png")) / 255 * np.log(2)
            axes.imshow(nats, cmap="magma")
            axes.set_title(f"{name}, up to {nats.max():.2f} nats", size=9)
        for axes in panels:
            axes.set(xticks=[], yticks=[])
    figure.savefig(out / "sheet.png", dpi=90)


def ablations(cases, asked):
    for name in asked.only or ABLATIONS:
        results = studied(cases, asked, name, ABLATIONS[name])
        print(name, *mask_lines(results.test.masks), sep="\n  ")
        for method, found in _under_another_stain(cases, asked.out, name):
            print(f"  Dice under a synthetic stain, {method}: {found:.3f}")


def _under_another_stain(cases, out, name):
    """A new site has the test patients, and adapts without labels on the other twelve."""
    folder = SiteFolder(out / name / "sites" / "A")
    release, restained = load_release(folder), _restained(out)
    study, settings = release.manifest.study, folder.settings()
    settings = settings.model_copy(update={"features": restained.absolute()})
    frame, images = site_regions(folder, settings, study, read_cases(cases, masks=True))
    store = out / f"store-{name}"
    patients = gather_patients(
        build_cohort(frame, study), images, settings, store_folder=store, model=study.model
    )
    is_test = np.array([split is Split.TEST for split in patients.cohort.named_splits])
    test, others = np.flatnonzero(is_test), np.flatnonzero(~is_test)
    source = replace(release.pipeline, adapter={})
    yield "not adapted", mask_scores(source, patients, test).measures[:, 0].mean()
    for method in ("causal", "tent") if name == "whole" else ():
        adapting = study.adaptation.model_copy(update={"method": method})
        found = adapt_site(source, patients, adapting, unlabelled=others, labelled=test[:0], seed=0)
        scores = mask_scores(found.candidate, patients, test)
        yield f"{method} (the guard says {found.outcome.verdict})", scores.measures[:, 0].mean()


def _restained(out):
    if not (folder := out / "restained").exists():
        (folder / "images").mkdir(parents=True)
        (folder / "masks").symlink_to((out / "glas" / "masks").absolute())
        for file in (out / "glas" / "images").iterdir():
            pixels = torch.tensor(np.asarray(Image.open(file))).permute(2, 0, 1)[None]
            changed = stains.coloured(
                stains.amounts(pixels) * torch.tensor(OTHER_STAIN).view(3, 1, 1)
            )
            image = Image.fromarray(changed[0].permute(1, 2, 0).round().byte().numpy())
            image.save(folder / "images" / file.name, quality=95)
    return folder


def grades(cases, asked):
    studied(cases, asked, "grades", GRADES, preset=())
    folders = simulated_sites(asked.out / "grades")
    test = pd.concat(pd.read_csv(folder.predictions) for folder in folders).query("split == 'test'")
    malignant, chance = test["label"] == "malignant", test["p_malignant"]
    right = ((chance > 0.5) == malignant).sum()
    print(f"{right} of {len(test)} test images right, AUROC {roc_auc_score(malignant, chance):.3f}")
    print(*write_comparison(folders, asked.out / "grade-figures", None), sep="\n")


def speed(cases, asked):
    segmentation_speed.compare(cases.query("split == 'train'"), asked.out, PRESET)


def main():
    benches = {bench.__name__: bench for bench in (accuracy, ablations, grades, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", choices=benches)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE")
    parser.add_argument("--only", nargs="*", choices=ABLATIONS)
    asked = parser.parse_args()
    if not (root := os.environ.get("SITECAL_TEST_DATA")):
        raise SystemExit("Set SITECAL_TEST_DATA to the folder that holds glas.")
    benches[asked.bench](glas.unpack(Path(root) / "glas", asked.out / "glas"), asked)


if __name__ == "__main__":
    main()
