"""A synthetic cohort shaped like TRUECAM's largest: 11,000 slides, 46 classes and 20 sites."""

import os
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pandas as pd
import torch

SLIDES, CLASSES, ORGANS, SITES = 11_000, 46, 14, 20
WIDTH, RANK, TISSUES, STYLES = 1024, 96, 8, 6
TILES = 890  # on average, which makes 20 GB
LONGEST_BAGS = (100_000, 60_000, 40_000, 30_000, 25_000)
BLOCK = 2048
RACES = {"white": 0.72, "black": 0.11, "asian": 0.07, "other": 0.01, "": 0.09}


def shares(count, *, largest_to_smallest):
    """Zipf's law."""
    weights = np.arange(1, count + 1) ** -(np.log(largest_to_smallest) / np.log(count))
    return weights / weights.sum()


def draw_cases(tiles):
    """Each site specialises in a few organs, and sees little or nothing of the rest."""
    rng = np.random.default_rng(0)
    interest = rng.gamma(0.2, size=(SITES, ORGANS))[:, np.arange(CLASSES) % ORGANS] + 1e-5
    interest *= rng.exponential(size=(SITES, CLASSES))
    for _ in range(50):  # until the sites and the classes both have their sizes
        interest *= shares(CLASSES, largest_to_smallest=35) / interest.sum(axis=0)
        interest *= (shares(SITES, largest_to_smallest=12) / interest.sum(axis=1))[:, None]
    site, label = np.divmod(rng.choice(interest.size, SLIDES, p=interest.ravel()), CLASSES)
    patients = pd.DataFrame(
        {
            "number": np.arange(SLIDES),
            "site_number": site,
            "class_number": label,
            "sex": rng.choice(["female", "male"], SLIDES),
            "race": rng.choice(list(RACES), SLIDES, p=list(RACES.values())),
        }
    )
    slides_each = rng.choice([1, 2, 3, 8], SLIDES, p=[0.88, 0.09, 0.025, 0.005])
    cases = patients.loc[patients.index.repeat(slides_each)[:SLIDES]].reset_index(drop=True)
    lengths = np.clip(rng.lognormal(0, 0.8, SLIDES), 0, 12)
    lengths *= (TILES * SLIDES - sum(LONGEST_BAGS)) / lengths.sum()
    # The tenth has the longest bag too, so that its peak memory is a fair match.
    longest = np.searchsorted(cases["number"], 10 + 1001 * np.arange(len(LONGEST_BAGS)))
    lengths[longest] = LONGEST_BAGS
    return cases.assign(
        patient=cases["number"].map("synthetic-{:05}".format),
        slide=cases.index.map("slide-{:05}".format),
        label=(cases["class_number"] + 1).map("Subtype {:02}".format),
        site=(cases["site_number"] + 1).map("Hospital {:02}".format),
        tiles=np.maximum(lengths * tiles / TILES, 2).astype(int),
    )


class Embeddings:
    """Only lesion tiles tell the class, and the subtypes of one organ lie close together."""

    def __init__(self):
        rng = np.random.default_rng(1)

        def directions(count, length):
            return length * rng.standard_normal((count, RANK)) / np.sqrt(RANK)

        self.tissues, self.organs = directions(TISSUES, 6), directions(ORGANS, 2)
        organs = directions(ORGANS, 4)[np.arange(CLASSES) % ORGANS]
        self.lesions = directions(1, 6) + organs + directions(CLASSES, 2)
        self.styles = rng.standard_normal((SITES, STYLES)) @ directions(STYLES, 1)
        self.gains = rng.lognormal(0, 0.1, (SITES, RANK))
        self.mixing = torch.tensor(directions(WIDTH, 1).T, dtype=torch.float32).contiguous()
        # Drawing 10 billion numbers would take minutes, so each block reuses a stretch of these.
        noise = 0.5 * rng.standard_normal((8 * BLOCK, WIDTH)) + rng.standard_normal(WIDTH)
        self.noise = torch.tensor(noise, dtype=torch.float32)

    def bag(self, case):
        stray = np.random.default_rng([2, case.number]).normal(0, 0.6, RANK)
        rng = np.random.default_rng([3, case.Index])
        normal = self.tissues + self.organs[case.class_number % ORGANS]
        centres = np.vstack([normal, self.lesions[case.class_number] + stray])
        centres += self.styles[case.site_number] + rng.normal(0, 0.15, RANK)
        lesion = rng.uniform(0.1, 0.7)
        mix = np.append((1 - lesion) * rng.dirichlet(np.ones(TISSUES)), lesion)
        latent = rng.standard_normal((case.tiles, RANK), np.float32)
        latent += centres.astype(np.float32)[rng.choice(len(centres), case.tiles, p=mix)]
        latent *= self.gains[case.site_number].astype(np.float32)
        tiles = torch.empty((case.tiles, WIDTH), dtype=torch.float16)
        blocks = torch.from_numpy(latent).split(BLOCK)
        for block, target in zip(blocks, tiles.split(BLOCK), strict=True):
            noise = self.noise[rng.integers(7 * BLOCK) :][: len(block)]
            target.copy_(torch.addmm(noise, block, self.mixing))
        return tiles.numpy()


def write_cohort(folder, tiles=TILES):
    """Writes features/, tenth.csv and, last, whole.csv. The tenth is every tenth patient."""
    cases, embeddings = draw_cases(tiles), Embeddings()
    (folder / "features").mkdir(parents=True, exist_ok=True)

    def write(case):
        bag = embeddings.bag(case)
        with h5py.File(folder / "features" / f"{case.slide}.h5", "w") as file:
            file["features"] = bag

    torch.set_num_threads(1)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(write, cases.itertuples()))
    table = cases[["patient", "slide", "label", "site", "sex", "race"]]
    table[cases["number"] % 10 == 0].to_csv(folder / "tenth.csv", index=False)
    table.to_csv(folder / "whole.csv", index=False)
