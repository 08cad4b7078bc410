"""Patients' mean embeddings, as a pipeline's head receives them."""

import numpy as np
import torch

from sitecal_client.adaptation.adapter import Adapter
from sitecal_client.release.pipeline import Pipeline
from sitecal_client.training.task import Standardiser
from sitecal_shared.arrays import Floats


@torch.no_grad()
def adapted_means(pipeline: Pipeline, means: Floats) -> Floats:
    """In the encoder's own units. The adapter is affine, so these are the adapted tiles' means."""
    if not pipeline.adapter:
        return means
    standard = torch.tensor(Standardiser(pipeline.mean, pipeline.scale)(means), dtype=torch.float32)
    adapted = Adapter.from_arrays(pipeline.adapter)(standard).numpy()
    return np.asarray(adapted * pipeline.scale + pipeline.mean)
