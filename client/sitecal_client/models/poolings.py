"""The poolings that a study can name."""

from collections.abc import Callable

import numpy as np

from sitecal_client.models.abmil import GatedAttention
from sitecal_client.models.mean import MeanPooling
from sitecal_client.models.pooling import Pooling
from sitecal_shared.settings.model import ModelSettings

POOLINGS: dict[str, Callable[[ModelSettings, int, np.random.Generator], Pooling]] = {
    "abmil": GatedAttention,
    "mean": MeanPooling,
}


def build_pooling(
    settings: ModelSettings, width: int, classes: int, rng: np.random.Generator
) -> Pooling:
    return POOLINGS[settings.head](settings, width, rng)
