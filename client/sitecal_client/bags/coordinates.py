"""Where a bag's tiles lie on their slide."""

import json
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
from scipy.spatial import KDTree

from sitecal_client.bags.bag import BadBag
from sitecal_client.bags.hdf5 import OWN_RECORD
from sitecal_client.bags.heaps import require_sound_heaps
from sitecal_shared.arrays import Floats


@dataclass(frozen=True)
class Layout:
    corners: Floats  # tiles × 2: each top left (x, y), in the file's own unit
    side: float  # of a tile, in the same unit


def read_layout(path: Path, tiles: int) -> Layout | None:
    """None if the file has no coordinates. Raises `BadBag`."""
    if path.suffix.lower() == ".pt":
        # CLAM saves each slide twice, and only the other copy has them.
        twin = path.parent.with_name("h5_files") / f"{path.stem}.h5"
        if path.parent.name != "pt_files" or not twin.is_file():
            return None
        path = twin
    try:
        with h5py.File(path, "r", locking="best-effort") as file:
            if not isinstance(stored := file.get("coords"), h5py.Dataset):
                return None
            if stored.shape not in ((tiles, 2), (1, tiles, 2)):
                raise BadBag(f"coordinates of shape {stored.shape}, for {tiles:,} tiles")
            corners = np.asarray(stored, np.float64).reshape(tiles, 2)
            require_sound_heaps(path, "coords")
            side = json.loads(file.attrs.get(OWN_RECORD, "{}")).get("tile_level0")
    except (OSError, KeyError, ValueError, TypeError) as error:
        raise BadBag("coordinates that cannot be read") from error
    if not np.isfinite(corners).all():
        raise BadBag("coordinates that are not finite")
    places = np.unique(corners, axis=0)
    return Layout(corners, side or _spacing(places)) if len(places) > 1 else None


def _spacing(places: Floats) -> float:
    """Other tools give a tile's size in other units than its place, or not at all."""
    return float(np.median(KDTree(places).query(places, k=[2], p=np.inf)[0]))
