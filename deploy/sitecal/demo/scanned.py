"""Synthetic slide files from four hospitals, and an encoder that needs no download."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from safetensors.torch import save_file

from sitecal.demo.hospitals import HOSPITALS, Hospital
from sitecal.demo.slides import Colour, Tissue, paint, write_slide
from sitecal_shared.arrays import Floats

# Each lesion's nuclei in a square millimetre, and their size in microns. These differences are
# coarse on purpose: random filters can measure how dark and how grainy a tile is, and no more.
LESIONS = {
    "Small nuclei": (14_000, 6.0),
    "Mixed nuclei": (6_000, 10.0),
    "Large nuclei": (2_200, 17.0),
}
SCANNING = tuple(
    replace(hospital, name=hospital.name.split()[0], patients=patients)  # one word, to be typed
    for hospital, patients in zip(HOSPITALS, (110, 90, 70, 20), strict=True)
)
NEW_PATIENTS = 4
_SIZE_UM, _MPP, _PIXELS = (896, 640), 1.0, 64


def write_scans(
    folder: Path,
    hospitals: tuple[Hospital, ...] = SCANNING,
    *,
    seed: int = 0,
) -> tuple[Path, Path]:
    """Returns the case table and the folder of slides. A fifth of the patients are marked test."""
    rng, slides = np.random.default_rng(seed), folder / "slides"
    slides.mkdir(parents=True)
    rows, scans = [], []
    for number, hospital in enumerate(hospitals, start=1):
        stain = hospital.style * rng.normal(0, 2, 3)
        for index in range(hospital.patients):
            label = list(LESIONS)[rng.choice(len(LESIONS), p=hospital.class_mix)]
            patient = f"synthetic-{number}-{index:04}"
            split = "test" if index % 5 == 0 else ""
            rows.append((patient, f"{patient}-s1.svs", label, hospital.name, split))
            tissues = _tissues(rng, label, hospital.ambiguity, stain)
            scans.append((slides / rows[-1][1], tissues, int(rng.integers(2**32))))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda scan: _scan(*scan), scans))
    table = pd.DataFrame(rows, columns=["patient", "slide", "label", "site", "split"])
    table.to_csv(folder / "cases.csv", index=False)
    return folder / "cases.csv", slides


def hold_back_new_patients(cases: Path, slides: Path, *, seed: int = 0) -> None:
    """The first hospital's last patients become new ones, with a stranger to the study."""
    table, folder = pd.read_csv(cases), slides.with_name("new-slides")
    new = table[table["site"] == table["site"][0]].tail(NEW_PATIENTS)
    table.drop(new.index).to_csv(cases, index=False)
    folder.mkdir()
    for slide in new["slide"]:
        (slides / slide).rename(folder / slide)
    # Nuclei from edge to edge, as in none of the classes.
    crowded = Tissue((20, 20, _SIZE_UM[0] - 20, _SIZE_UM[1] - 20), nuclei_per_mm2=16_000)
    _scan(folder / "synthetic-stranger.svs", [crowded], seed)
    stranger = pd.DataFrame({"patient": ["synthetic-stranger"], "slide": "synthetic-stranger.svs"})
    listed = pd.concat([new[["patient", "slide", "label"]], stranger])
    listed.to_csv(cases.with_name("new-cases.csv"), index=False)


def write_random_encoder(parent: Path, *, seed: int = 0) -> Path:
    """A very small ResNet that was never trained, as a folder in timm's format."""
    folder, architecture, arguments = (
        parent / "random-resnet",
        "test_resnet",
        {"zero_init_last": False},
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        state = timm.create_model(architecture, **arguments).state_dict()  # type: ignore[arg-type]
    folder.mkdir(parents=True)
    save_file(state, folder / "model.safetensors")
    feeding = {
        "input_size": [3, _PIXELS, _PIXELS],
        "interpolation": "bilinear",
        "mean": [0.75, 0.55, 0.72],
        "std": [0.2, 0.2, 0.2],
        "num_classes": 1000,
    }
    config = {"architecture": architecture, "model_args": arguments, "pretrained_cfg": feeding}
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
    return folder


def _tissues(rng: np.random.Generator, label: str, ambiguity: float, stain: Floats) -> list[Tissue]:
    """Bland tissue, with one lesion somewhere in it."""
    bland = Tissue((20, 20, _SIZE_UM[0] - 20, _SIZE_UM[1] - 20), nuclei_per_mm2=1200)
    red, green, blue = np.rint(bland.eosin + stain + rng.normal(0, 2, 3)).clip(0, 240).tolist()
    eosin: Colour = int(red), int(green), int(blue)
    density, size = LESIONS[label]
    scale = rng.lognormal(0, 0.1 * ambiguity)
    x, y, reach = rng.uniform(300, 600), rng.uniform(270, 370), rng.uniform(150, 200)
    box = x - reach, y - reach, x + reach, y + reach
    return [replace(bland, eosin=eosin), Tissue(box, density / scale**2, size * scale, eosin)]


def _scan(path: Path, tissues: list[Tissue], seed: int) -> None:
    write_slide(path, paint(_SIZE_UM, tissues, _MPP, seed), mpp=_MPP, downsamples=(1, 4))
