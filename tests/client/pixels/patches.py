"""Synthetic patches: a striped class and a mottled one, under each site's own tint."""

import numpy as np
import pandas as pd
from PIL import Image

SIDE = 32
CLASSES = ("mottled", "striped")
TINTS = {"North": (1, 1, 1), "South": (1.05, 0.9, 1), "East": (0.95, 1, 1.05)}
TILE_MODEL = {
    "classes": CLASSES,
    "model.head": "tile",
    "model.backbone": {"name": "test_resnet", "pixels": SIDE},
    "training.rounds": 2,
    "training.steps": 12,
    "training.patients_per_step": 24,
    "training.learning_rate": 0.003,
    "adaptation.steps": 1,
}


def patch(label, rng, tint=(1, 1, 1), side=SIDE):
    shade = rng.normal(size=(side, side) if label == "mottled" else (side, 1))
    pixels = (np.array([190, 130, 180]) + 25 * shade[..., None]) * tint
    return np.broadcast_to(pixels, (side, side, 3)).clip(0, 255).astype(np.uint8)


def write_patches(folder, tints=TINTS, *, patients=50, each=1, mixed=False, striped=0.5, seed=0):
    """The case table. If `mixed`, a patient's patches differ in label."""
    folder.mkdir(exist_ok=True)
    rng, rows = np.random.default_rng(seed), []
    for site, tint in tints.items():
        for number in range(patients):
            label = CLASSES[int(rng.random() < striped)]
            for item in range(each):
                label = CLASSES[int(rng.random() < striped)] if mixed else label
                slide = f"{site}-{number}-{item}.png"
                Image.fromarray(patch(label, rng, tint)).save(folder / slide)
                rows.append((site, f"{site}-{number}", slide, label))
    return pd.DataFrame(rows, columns=["site", "patient", "slide", "label"])
