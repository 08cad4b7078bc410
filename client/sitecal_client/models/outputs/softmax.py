"""The plain output layer."""

import numpy as np

from sitecal_client.models.ops import Dense
from sitecal_client.models.outputs.output import Output
from sitecal_shared.settings.output import OutputSettings


class SoftmaxOutput(Dense, Output):
    """Logits that are linear in the features."""

    def __init__(
        self,
        settings: OutputSettings,
        features: int,
        classes: int,
        rng: np.random.Generator,
        patients: int,
    ) -> None:
        super().__init__(features, classes, rng)
