"""Each synthetic hospital's own files: patients for the study, and new ones to predict."""

from dataclasses import dataclass, replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from sitecal.demo.hospitals import HOSPITALS, WIDTH, Hospital, write_hospitals
from sitecal_shared.arrays import Floats

NEW_PATIENTS = 40
# Places in the order of arrival. They are few and far apart, so that they are no drift.
OUT_OF_DOMAIN = (14, 33)
FOREIGNNESS = 12  # how far such a patient's tiles are moved
TILE_PIXELS = 256


@dataclass(frozen=True)
class HospitalFiles:
    cases: Path
    features: Path
    new_cases: Path
    new_features: Path


def write_hospital_files(
    folder: Path, hospitals: tuple[Hospital, ...] = HOSPITALS, *, seed: int = 0
) -> dict[str, HospitalFiles]:
    """New patients are drawn with the others, so the guarantee holds for them."""
    larger = tuple(replace(each, patients=each.patients + NEW_PATIENTS) for each in hospitals)
    cases, pooled = write_hospitals(folder, larger, seed=seed)
    table = pd.read_csv(cases, dtype=str, keep_default_na=False)
    rng = np.random.default_rng([seed, 1])
    written = {
        str(name): _hand_out(rows, pooled, folder / str(name), rng)
        for name, rows in table.groupby("site", sort=False)
    }
    cases.unlink()
    pooled.rmdir()
    return written


def _hand_out(
    rows: pd.DataFrame, pooled: Path, own: Path, rng: np.random.Generator
) -> HospitalFiles:
    files = HospitalFiles(
        own / "cases.csv", own / "features", own / "new-cases.csv", own / "new-features"
    )
    files.features.mkdir(parents=True)
    files.new_features.mkdir()
    newcomers = rows["patient"].unique()[-NEW_PATIENTS:]
    is_new = rows["patient"].isin(newcomers)
    rows[~is_new].to_csv(files.cases, index=False)
    # The watcher ignores labels. They are there for whoever plays the pathologist.
    rows.loc[is_new, ["patient", "slide", "sex", "label"]].to_csv(files.new_cases, index=False)
    for slide in rows["slide"][~is_new]:
        (pooled / f"{slide}.h5").rename(files.features / f"{slide}.h5")
    for arrival, patient in enumerate(newcomers):
        shift = FOREIGNNESS * rng.standard_normal(WIDTH) / np.sqrt(WIDTH)
        for slide in rows["slide"][rows["patient"] == patient]:
            path = (pooled / f"{slide}.h5").rename(files.new_features / f"{slide}.h5")
            with h5py.File(path, "r+") as file:
                file["coords"] = _corners(rng, len(file["features"])).astype(np.int64)
                if arrival in OUT_OF_DOMAIN:
                    file["features"][...] += shift
    return files


def _corners(rng: np.random.Generator, tiles: int) -> Floats:
    """An oval of tissue. A bag's first tiles are its lesion, so they lie together."""
    side = 2 * int(np.sqrt(tiles)) + 1
    grid = np.indices((side, side), dtype=float).reshape(2, -1).T
    from_centre = np.linalg.norm((grid - side / 2) * (0.75, 1), axis=1)
    tissue = grid[np.argsort(from_centre + rng.uniform(0, 0.7, len(grid)))[:tiles]]
    from_lesion = np.linalg.norm(tissue - rng.choice(tissue), axis=1)
    return np.asarray(TILE_PIXELS * tissue[np.argsort(from_lesion)])
