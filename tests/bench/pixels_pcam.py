"""Three sites train a tile model on PatchCamelyon: python -m tests.bench.pixels_pcam

The set names no centres, so patches are dealt to the sites at random. Its validation split tunes
and calibrates. With --tuning, no other patch is scored: choose settings that way.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import sitecal
from tests.bench.pixels_data import changes, unpacked

SITES = np.array(["A", "B", "C"])
RESNET = {
    "model.head": "tile",
    "model.backbone.name": "resnet18.a1_in1k",
    "model.backbone.pixels": 96,
    "training.rounds": 5,
    "training.method": "fedavg",
    "adaptation.steps": 0,
}
# TRUECAM's preset, cut short. A patch is too small to fit stains to, and has no tiles to drop.
INCEPTION = {
    "model.backbone.pixels": 96,
    "model.backbone.stain": "none",
    "training.rounds": 2,
    "training.steps": 12,
    "elimination.method": "none",
}


def dealt(table, *, skew, share, seed):
    """With `skew`, A has that much more than its part of the tumours, and C of the rest."""
    rng = np.random.default_rng(seed)
    table = table[rng.random(len(table)) < share]
    lean = np.where(table["label"] == "1", skew, -skew)[:, None] * [1, 0, -1]
    site = (rng.random((len(table), 1)) > ((1 + lean) / 3).cumsum(axis=1)[:, :2]).sum(axis=1)
    held = np.where(rng.random(len(table)) < 0.4, "tune", "calibrate")
    split = table["split"].where(table["split"] != "valid", held)
    return table[["slide", "label"]].assign(site=SITES[site], split=split)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inception", action="store_true")
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--skew", type=float, default=0)
    parser.add_argument("--share", type=float, default=1, help="of the patches")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE")
    parser.add_argument("--out", type=Path)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        table, patches = unpacked("pcam", Path(scratch))
        cases = dealt(table, skew=asked.skew, share=asked.share, seed=asked.seed)
        if asked.tuning:
            cases = cases[cases["split"].isin(["train", "tune"])]
        start = time.process_time()
        results = sitecal.simulate(
            cases,
            patches,
            asked.out or Path(scratch) / "out",
            preset="truecam-tiles" if asked.inception else (),
            settings=(INCEPTION if asked.inception else RESNET) | changes(asked.set),
            seed=asked.seed,
        ).results
    print("Tuning loss by round:", *(f"{row.tuning:.3f}" for row in results.training.rounds))
    for site in results.sites:
        print(f"{site.name}: adaptation {site.adaptation.verdict}, gain {site.adaptation.gain}")
    if test := results.test:
        print(f"Test AUROC {test.auroc:.3f}")
        for name, rate in (("Covered, past the gate", test.coverage), ("Referred", test.referred)):
            print(f"{name}: {rate and f'{rate.count} of {rate.total}'}")
    print(f"{time.process_time() - start:.0f} core-seconds")


if __name__ == "__main__":
    main()
