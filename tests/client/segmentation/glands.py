"""Synthetic glands: dark discs on a pale ground, fainter in some patients than in others."""

import numpy as np
import pandas as pd
from PIL import Image

SITES = {
    "North": {"train": 8, "tune": 2, "calibrate": 10, "test": 5},
    "South": {"train": 3, "tune": 1, "calibrate": 10, "test": 5},
    "East": {"train": 3, "tune": 1, "calibrate": 2, "test": 2},
}
BACKBONE = {"name": "test_resnet", "pixels": 32}
DECODER = {"width": 8, "downsample": 1, "stages": 2}
SETTINGS = {
    "model": {
        "head": "decoder",
        "output": "variational",
        "draws": 4,
        "backbone": BACKBONE,
        "decoder": DECODER,
    },
    "training": {"rounds": 2, "steps": 14, "patients_per_step": 9, "learning_rate": 0.02},
    "adaptation": {"steps": 1},
}


def gland_image(rng, height=40, width=51, strength=1.0):
    """With its instance labels."""
    rows, columns = np.indices((height, width))
    labels = np.zeros((height, width), np.uint8)
    for number in range(1, 2 + height * width // 1500):
        row, column = rng.integers((height, width))
        labels[np.hypot(rows - row, columns - column) < rng.uniform(8, 13)] = number
    darker = strength * (labels > 0)[..., None] * np.array([80, 80, 40])
    pixels = np.array([220, 170, 200]) - darker + rng.normal(0, 15, (height, width, 3))
    return pixels.clip(0, 255).astype(np.uint8), labels


def write_glands(folder, sites=SITES):
    """The case table. Each site's first patient of each split has two images, of two sizes."""
    rng, rows = np.random.default_rng(0), []
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    for site, splits in sites.items():
        for split, number in ((split, n) for split, count in splits.items() for n in range(count)):
            patient, strength = f"{site}-{split}-{number}", rng.uniform(0.6, 1)
            for size in [(40, 51), (27, 33)][: 1 if number else 2]:
                slide = f"{patient}-{size[0]}"
                image, labels = gland_image(rng, *size, strength)
                Image.fromarray(image).save(folder / "images" / f"{slide}.png")
                Image.fromarray(labels).save(folder / "masks" / f"{slide}.png")
                rows.append((site, patient, slide, split))
    return pd.DataFrame(rows, columns=["site", "patient", "slide", "split"])
