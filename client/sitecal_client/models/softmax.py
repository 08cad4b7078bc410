"""The plain output layer."""

import numpy as np

from sitecal_client.models.ops import Dense
from sitecal_shared.settings.model import ModelSettings


class SoftmaxOutput(Dense):
    """Logits that are linear in the pooled vector."""

    def __init__(
        self, settings: ModelSettings, features: int, classes: int, rng: np.random.Generator
    ) -> None:
        super().__init__(features, classes, rng)
