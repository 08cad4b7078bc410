"""What stands in for a normalisation layer in a head on embeddings: a gain and a shift for each
dimension, after the federation's standardiser."""

import numpy as np
import torch

from sitecal_client.adaptation.adapter import Adapter
from sitecal_client.adaptation.sample import TILES_PER_PATIENT, Sample

_LEAST_SPREAD = 0.1


def normalisation(sample: Sample, *, renormalise: bool) -> Adapter:
    """The identity or, to `renormalise`, standardising again by the site's own tiles."""
    width = sample.means.shape[1]
    adapter = Adapter(np.zeros(width), np.zeros((width, 0))).to(sample.task.device)
    if not renormalise:
        return adapter
    rng, moments = sample.rng(), np.zeros((3, width))
    for group in sample.groups():
        tiles = sample.task.sample(group, TILES_PER_PATIENT, rng).tiles
        moments += torch.stack([(tiles**power).sum(dim=0) for power in range(3)]).cpu().numpy()
    mean, square = moments[1:] / moments[0]
    gain = 1 / np.sqrt(np.maximum(square - mean**2, _LEAST_SPREAD**2))
    return adapter.set(content_gain=gain - 1, shift=-gain * mean)
