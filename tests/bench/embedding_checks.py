"""Checks of embedding that take too long for the test suite.

python -m tests.bench.embedding_checks pcam FOLDER    # with labels.csv and patches.zip
python -m tests.bench.embedding_checks huge [MPP]     # writes a slide of over 1 GB for a while
python -m tests.bench.embedding_checks cosine SLIDE...
python -m tests.bench.embedding_checks rounding FOLDER    # with cases.csv and features/*.pt
"""

import argparse
import resource
import tempfile
import time
import zipfile
from pathlib import Path

import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

import sitecal
from sitecal.demo.slides import write_slide
from sitecal_client.cases.columns import Columns
from sitecal_client.cases.table import read_cases
from sitecal_client.embedding.device import chosen_devices
from sitecal_client.embedding.recipe import Recipe, Setup
from sitecal_client.embedding.run import embed
from sitecal_client.encoders.runner import LEAST_COSINE
from sitecal_client.folder import SiteFolder
from sitecal_client.release.predict import predict
from tests.bench.embedding import textured
from tests.client.embedding.test_agreement import least_cosine
from tests.client.encoders.small import TINY, tiny_weights
from tests.client.slides.scans import OVAL, scan


def pcam(scratch, folder):
    """Each patch stands for a patient, and they are dealt to three made-up sites."""
    folder = Path(folder)
    with zipfile.ZipFile(folder / "patches.zip") as archive:
        archive.extractall(scratch / "patches")
    start = time.perf_counter()
    done = embed([scratch / "patches"], scratch / "features", Recipe(encoder="dinov2-small"))
    print(dict(done.tally()), f"in {time.perf_counter() - start:.0f} s", flush=True)
    labels = pd.read_csv(folder / "labels.csv")
    # The published training split trains; its validation split tunes and calibrates.
    valid = ["tune" if row % 2 else "calibrate" for row in labels.index]
    cases = pd.DataFrame(
        {
            "patient": labels["file"],
            "slide": labels["file"],
            "label": labels["label"].map({0: "normal", 1: "tumour"}),
            "split": labels["split"].mask(labels["split"] == "valid", valid),
            "site": [f"Site {row % 3}" for row in labels.index],
        }
    )
    study = sitecal.simulate(cases, scratch / "features", scratch / "study")
    test = study.predictions().query("split == 'test'")
    auroc = roc_auc_score(test["label"] == "tumour", test["p_tumour"])
    print(f"Test AUROC {auroc:.3f} on {len(test):,} patches")


def huge(scratch, mpp="0.5"):
    """All tissue, and no pyramid: the worst case. A small slide first shows what the rest takes."""
    setup, mpp = Setup(weights=tiny_weights(scratch / "weights")), float(mpp)
    pixels = textured(mpp)
    for side in (1_000, 100_000):
        slide, options = scratch / f"{side}.svs", {"tile": 240, "downsamples": [1]}
        write_slide(slide, pixels, mpp=mpp, colour="ycbcr", size=(side, side), **options)
        (outcome,) = embed([slide], scratch / "out", Recipe(encoder=TINY), setup).outcomes
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(f"{side:,} pixels across, {outcome.counts.tiles:,} tiles: peak {peak:.2f} GB")


def cosine(scratch, *slides):
    """The worst tile, with dinov2-small. A slide that records no scale is taken to be 20x."""
    synthetic = [scan(scratch / f"{kind}.svs", OVAL, colour=kind) for kind in ("rgb", "ycbcr")]
    for number, slide in enumerate([*map(Path, slides), *synthetic]):
        out, device = scratch / str(number), chosen_devices(Setup())[0]
        least = least_cosine("facebook/dinov2-small", [slide], out, device, mpp=0.5)
        print(f"{slide.name} on {device}: {least:.6f}", flush=True)


def rounding(scratch, folder):
    """Answers after every tile has moved in one direction, up to as far as 16 bits may move it."""
    folder = Path(folder)
    study = sitecal.simulate(folder / "cases.csv", folder / "features", scratch / "study")
    cases, sites = (
        read_cases(folder / "cases.csv"),
        study.predictions().set_index("patient")["site"],
    )

    def answers(features):
        return pd.concat(
            predict(SiteFolder(study.sites[site]), own, features, columns=Columns()).table
            for site, own in cases[["patient", "slide"]].groupby(cases["patient"].map(sites))
        ).set_index("patient")

    before = answers(folder / "features")
    for least in (0.99999, LEAST_COSINE):
        after = answers(_moved(folder / "features", scratch / str(least), least))
        gap = (after.filter(like="p_") - before.filter(like="p_")).abs().max(axis=None)
        print(
            f"At a cosine of {least}, {len(after)} patients' probabilities move by up to {gap:.4f}"
        )


def _moved(features, out, cosine):
    out.mkdir()
    for path in features.iterdir():
        tiles = torch.load(path).float()
        direction = torch.randn(tiles.shape[1], generator=torch.Generator().manual_seed(0))
        reach = (1 / cosine**2 - 1) ** 0.5 * tiles.norm(dim=1, keepdim=True)
        torch.save(tiles + reach * direction / direction.norm(), out / path.name)
    return out


if __name__ == "__main__":
    checks = {check.__name__: check for check in (pcam, huge, cosine, rounding)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("arguments", nargs="*")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        checks[given.check](Path(temporary), *given.arguments)
