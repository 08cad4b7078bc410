"""Patients on a plane. Each point is one of them, so no layout leaves a site."""

import warnings
from importlib.util import find_spec

import numpy as np

from sitecal_shared.arrays import Floats
from sitecal_shared.errors import SitecalError

FEWEST_TO_LAY_OUT = 5
NEIGHBOURS = 15


def require_umap() -> None:
    if find_spec("umap") is None:
        raise SitecalError(
            "UMAP needs the umap-learn package, which is optional. "
            "Install it with: pip install 'sitecal[umap]'"
        )


def umap_layout(points: Floats) -> Floats:
    """Two coordinates for each point, the same on every call."""
    require_umap()
    if len(points) < FEWEST_TO_LAY_OUT:
        raise SitecalError(f"UMAP needs {FEWEST_TO_LAY_OUT} patients, and there are {len(points)}.")
    standard = (points - points.mean(axis=0)) / (points.std(axis=0) + 1e-9)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # about a later default layout
        warnings.simplefilter("ignore", ImportWarning)  # about a part that needs TensorFlow
        from umap import UMAP

        mapper = UMAP(n_neighbors=min(NEIGHBOURS, len(points) - 1), random_state=0, n_jobs=1)
        return np.asarray(mapper.fit_transform(standard), dtype=np.float64)
