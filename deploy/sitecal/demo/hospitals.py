"""Synthetic slides from four hospitals that differ in size, style and class mix."""

from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from sitecal_shared.arrays import Floats

CLASSES = ("Subtype A", "Subtype B", "Subtype C")
WIDTH = 64
TISSUES = 4  # kinds of tile that say nothing about the subtype
STYLES = 3


@dataclass(frozen=True)
class Hospital:
    name: str
    patients: int
    class_mix: tuple[float, ...]
    style: float  # how far its scanner and stain move every tile
    ambiguity: float  # how far its patients stray from their subtype


HOSPITALS = (
    Hospital("Northgate University", 420, (0.5, 0.35, 0.15), style=1.0, ambiguity=0.8),
    Hospital("Riverside General", 260, (0.25, 0.5, 0.25), style=2.0, ambiguity=0.9),
    Hospital("Harbour Cancer Centre", 160, (0.3, 0.2, 0.5), style=3.0, ambiguity=1.3),
    Hospital("Hillview Clinic", 48, (0.6, 0.3, 0.1), style=4.0, ambiguity=1.1),
)


def write_hospitals(
    folder: Path, hospitals: tuple[Hospital, ...] = HOSPITALS, *, seed: int = 0
) -> tuple[Path, Path]:
    """Returns the case table and the feature folder. A fifth of the patients are marked test."""
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.standard_normal((WIDTH, WIDTH))).Q
    subtypes, tumour, tissues = axes[: len(CLASSES)], axes[len(CLASSES)], 3 * axes[-TISSUES:]
    # Styles overlap the subtypes, as real stains do.
    styles = _unit(
        axes[-TISSUES - STYLES : -TISSUES] + 0.3 * rng.normal(size=(STYLES, 3)) @ subtypes
    )
    features = folder / "features"
    features.mkdir(parents=True)
    rows = []
    for number, hospital in enumerate(hospitals, start=1):
        offset = hospital.style * _unit(rng.standard_normal(STYLES) @ styles)
        for index in range(hospital.patients):
            label = rng.choice(len(CLASSES), p=hospital.class_mix)
            blend = 3 * np.eye(len(CLASSES))[label] + rng.normal(
                0, hospital.ambiguity, len(CLASSES)
            )
            patient = {
                "patient": f"synthetic-{number}-{index:04}",
                "label": CLASSES[label],
                "site": hospital.name,
                "split": "test" if index % 5 == 0 else "",
                "sex": rng.choice(["female", "male"]),
            }
            for section in range(1 + (rng.random() < 0.15)):
                slide = f"{patient['patient']}-s{section + 1}"
                tiles = _tiles(rng, tissues, lesion=3 * tumour + blend @ subtypes) + offset
                with h5py.File(features / f"{slide}.h5", "w") as file:
                    file["features"] = tiles.astype(np.float16)
                rows.append({**patient, "slide": slide})
    pd.DataFrame(rows).to_csv(folder / "cases.csv", index=False)
    return folder / "cases.csv", features


def _tiles(rng: np.random.Generator, tissues: Floats, *, lesion: Floats) -> Floats:
    count = rng.integers(20, 80)
    centres = tissues[rng.integers(len(tissues), size=count)]
    centres[: max(2, round(count * rng.uniform(0.15, 0.6)))] = lesion
    return np.asarray(centres + rng.standard_normal(centres.shape))


def _unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))
