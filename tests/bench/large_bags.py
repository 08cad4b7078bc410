"""A study with default settings on synthetic bags of a foundation model's size.

python -m tests.bench.large_bags [--patients 180] [--tiles 12000] [--set KEY=VALUE]
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
import pandas as pd

import sitecal
from sitecal_shared.settings_file import parse_assignments

WIDTH, RANK, SITES = 1536, 64, 3
LESION_SHARES = (0.02, 0.2)


def write_cohort(folder, patients, tiles):
    """Embeddings vary along 64 directions, and only a slide's few lesion tiles tell its class."""
    rng = np.random.default_rng(0)
    mixing = rng.standard_normal((RANK, WIDTH), np.float32) / 8
    styles = 0.5 * rng.standard_normal((SITES, RANK), np.float32)
    rows = []
    for index in range(patients):
        site = index % SITES
        label = int(rng.random() < (0.3, 0.5, 0.7)[site])
        latent = rng.standard_normal((tiles, RANK), np.float32)
        latent += styles[site] + 0.3 * rng.standard_normal(RANK, np.float32)
        lesion = round(tiles * rng.uniform(*LESION_SHARES))
        latent[:lesion, [0, 1 + label]] += 4
        with h5py.File(folder / f"s{index}.h5", "w") as file:
            file["features"] = (latent @ mixing).astype(np.float16)
        rows.append({"patient": f"p{index}", "slide": f"s{index}", "label": label, "site": site})
    return pd.DataFrame(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=180)
    parser.add_argument("--tiles", type=int, default=12_000)
    parser.add_argument("--set", action="append", default=[])
    given = parser.parse_args()
    with TemporaryDirectory() as scratch:
        features = Path(scratch, "features")
        features.mkdir()
        cases = write_cohort(features, given.patients, given.tiles)
        start, cpu = time.perf_counter(), time.process_time()
        settings = parse_assignments(given.set)
        results = sitecal.simulate(cases, features, f"{scratch}/out", settings=settings).results
    print(f"{time.perf_counter() - start:.0f} s, {time.process_time() - cpu:.0f} s of CPU")
    print("tuning loss", *(f"{row.tuning:.3f}" for row in results.training.rounds))
    print(f"balanced accuracy {results.held_out.balanced_accuracy.value:.3f}")


if __name__ == "__main__":
    main()
