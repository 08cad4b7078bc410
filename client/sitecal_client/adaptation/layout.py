"""Where patients lie before and after adapting. Each point is a patient, so none leaves a site."""

import warnings

import numpy as np
import torch

from sitecal_client.adaptation.adapter import Adapter
from sitecal_client.adaptation.umap_extra import require_umap
from sitecal_client.release.pipeline import Pipeline
from sitecal_client.training.task import Standardiser
from sitecal_shared.arrays import Floats
from sitecal_shared.errors import SitecalError

FEWEST_TO_LAY_OUT = 5
NEIGHBOURS = 15


@torch.no_grad()
def adapted_means(pipeline: Pipeline, means: Floats) -> Floats:
    """In the encoder's own units. The adapter is affine, so these are the adapted tiles' means."""
    if not pipeline.adapter:
        return means
    standard = torch.tensor(Standardiser(pipeline.mean, pipeline.scale)(means), dtype=torch.float32)
    adapted = Adapter.from_arrays(pipeline.adapter)(standard).numpy()
    return np.asarray(adapted * pipeline.scale + pipeline.mean)


def umap_layout(points: Floats) -> Floats:
    """Two coordinates for each point, the same on every call."""
    require_umap()
    if len(points) < FEWEST_TO_LAY_OUT:
        raise SitecalError(f"UMAP needs {FEWEST_TO_LAY_OUT} patients, and there are {len(points)}.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ImportWarning)  # about a part that needs TensorFlow
        from umap import UMAP

    standard = (points - points.mean(axis=0)) / (points.std(axis=0) + 1e-9)
    mapper = UMAP(n_neighbors=min(NEIGHBOURS, len(points) - 1), random_state=0, n_jobs=1)
    return np.asarray(mapper.fit_transform(standard), dtype=np.float64)
