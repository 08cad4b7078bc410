"""Synthetic hospitals whose uninformative tiles are known, and with a rare class."""

import h5py
import numpy as np
import pandas as pd
import torch

from sitecal.simulation.folders import approved_proposal, create_sites, tables_by_site
from sitecal_client.cases.table import read_cases
from sitecal_client.elimination.filter import TileFilter
from sitecal_shared.settings_file import with_changes
from sitecal_shared.study import Study

CLASSES, RARE_SHARE = ("common", "rare"), 0.15
SITES, PATIENTS, WIDTH = ("East", "North", "South"), 300, 12
# A slide's tiles, in order: alike in both classes, typical of its own, and typical of the other.
BLANK, TYPICAL, MISLEADING = slice(0, 32), slice(32, 73), slice(73, 80)


def slide(label, rng):
    tiles = 0.6 * rng.standard_normal((MISLEADING.stop, WIDTH))
    tiles[BLANK, 1:4] += 3
    tiles[TYPICAL, 0] += 3 * (2 * label - 1)
    tiles[MISLEADING, 0] -= 3 * (2 * label - 1)
    return (tiles + 0.2 * rng.standard_normal(WIDTH)).astype(np.float16)


def write_cohort(folder):
    rng, rows = np.random.default_rng(0), []
    (folder / "features").mkdir()
    for number in range(PATIENTS):
        label, site = int(number % 20 < 20 * RARE_SHARE), SITES[number % len(SITES)]
        rows.append([f"p{number}", f"s{number}", CLASSES[label], site])
        with h5py.File(folder / "features" / f"s{number}.h5", "w") as file:
            file["features"] = slide(label, rng)
    table = pd.DataFrame(rows, columns=["patient", "slide", "label", "site"])
    table.to_csv(folder / "cases.csv", index=False)
    return folder / "cases.csv", folder / "features"


def sites(cohort, parent):
    tables = tables_by_site(read_cases(cohort[0], groups=[]))
    return create_sites(parent, tables, features=cohort[1], roles={}, seed=0)


def propose(folders, *, seed=0, **elimination):
    quick = {"training.rounds": 2, "training.learning_rate": 0.004, "adaptation.method": "none"}
    study = with_changes({"classes": CLASSES, "elimination": elimination}, quick)
    return approved_proposal(folders, Study.model_validate(study), seed=seed)


def kept_shares(pipeline, label):
    """Of the blank tiles and of the typical ones, in new slides of this class."""
    rng, stays = np.random.default_rng(1), TileFilter(pipeline.tile_filter, torch.device("cpu"))
    slides = ((slide(label, rng) - pipeline.mean) / pipeline.scale for _ in range(30))
    kept = np.array([stays([torch.tensor(tiles, dtype=torch.float32)]) for tiles in slides])
    return kept[:, BLANK].mean(), kept[:, TYPICAL].mean()
