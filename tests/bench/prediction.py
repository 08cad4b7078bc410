"""Predicting and adapting on synthetic bags of 12,000 × 1,024, beside the usual loops.

python -m tests.bench.prediction

Each side starts from the .h5 files, and is timed in processor time with its libraries loaded.
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.utils.data import DataLoader

import sitecal
from sitecal_client.adaptation.site import adapt_site
from sitecal_client.bags.features import open_features
from sitecal_client.cases.cohort import build_cohort
from sitecal_client.cases.table import read_cases
from sitecal_client.folder import SiteFolder
from sitecal_client.patients import gather_patients
from sitecal_client.release.predict import predict
from sitecal_client.release.release import load_release
from sitecal_shared.settings.adaptation import AdaptationSettings
from tests.bench.training_baselines import Bags, PlainAbmil

WIDTH, TILES, SLIDES, HIDDEN = 1024, 12_000, 40, 512


def write_bags(folder, count, tiles):
    folder.mkdir()
    rng = np.random.default_rng(tiles)
    names = [f"{folder.name}-{number}" for number in range(count)]
    noise = rng.standard_normal((tiles, WIDTH), np.float32)
    for number, name in enumerate(names):
        centre = rng.normal(0.1 * (number % 2), 0.3, WIDTH).astype(np.float32)
        with h5py.File(folder / f"{name}.h5", "w") as file:
            file["features"] = (torch.from_numpy(noise) + torch.from_numpy(centre)).half().numpy()
    return pd.DataFrame({"patient": names, "slide": names, "label": np.arange(count) % 2})


def clam_evaluation(model, files):
    with torch.inference_mode():
        return [model(bag).softmax(1) for bag, _ in DataLoader(Bags(files, None))]


def tent(model, files):
    """One pass, with a step for each slide that lowers its entropy by a layer norm's parameters."""
    norm = nn.LayerNorm(WIDTH)
    optimiser = torch.optim.Adam(norm.parameters(), 1e-3)
    for bag, _ in DataLoader(Bags(files, None)):
        logs = model(norm(bag)).log_softmax(1)
        (-logs.exp() * logs).sum().backward()
        optimiser.step()
        optimiser.zero_grad()


def adapt(site, cases, features, store, method):
    release, rows = load_release(site), np.arange(len(cases))
    study = release.manifest.study
    patients = gather_patients(
        build_cohort(read_cases(cases), study),
        open_features(features),
        site.settings(),
        store_folder=store,
        model=study.model,
    )
    settings = AdaptationSettings(method=method)
    done = adapt_site(
        release.pipeline, patients, settings, unlabelled=rows, labelled=rows[:0], seed=0
    )
    assert done.candidate is not release.pipeline, done.outcome


def seconds(work, *arguments, **keywords):
    start = time.process_time()
    work(*arguments, **keywords)
    return time.process_time() - start


def main():
    with TemporaryDirectory() as scratch:
        root = Path(scratch)
        quick = {"training.rounds": 2, "adaptation.method": "none", "model.hidden": HIDDEN}
        known = write_bags(root / "known", 120, 16)
        study = sitecal.simulate(known, root / "known", root / "study", settings=quick)
        [site] = map(SiteFolder, study.sites.values())
        cases, new = write_bags(root / "new", SLIDES, TILES), root / "new"
        files = sorted(new.iterdir())
        model = PlainAbmil(WIDTH, HIDDEN, HIDDEN * 3 // 4).eval().requires_grad_(False)

        usual = seconds(clam_evaluation, model, files)
        ours = seconds(predict, site, cases, new, columns=sitecal.Columns())
        print(f"Predicting {SLIDES}: usual {usual:.1f} s, ours {ours:.1f} s ({usual / ours:.1f}x)")
        usual = seconds(tent, model, files)
        for method in ("causal", "tent"):
            ours = seconds(adapt, site, cases, new, root / method, method)
            print(f"Adapting: TENT {usual:.1f} s, {method} {ours:.1f} s ({usual / ours:.1f}x)")


if __name__ == "__main__":
    main()
