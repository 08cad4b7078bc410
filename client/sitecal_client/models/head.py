"""A head is a pooling with an output layer."""

import numpy as np
from torch import Tensor, nn

from sitecal_client.models.batch import Batch
from sitecal_client.models.ensemble import Outputs, Poolings
from sitecal_client.models.outputs.output import Output
from sitecal_client.models.pooling import Pooling
from sitecal_client.models.spectral import SpectralBound
from sitecal_shared.settings.heads import HEADS
from sitecal_shared.settings.model import ModelSettings
from sitecal_shared.settings.output import OUTPUTS


class Head(nn.Module):
    def __init__(
        self,
        settings: ModelSettings,
        width: int,
        classes: int,
        rng: np.random.Generator,
        patients: int,
    ) -> None:
        super().__init__()
        # Heads of one architecture differ in their weights alone.
        self.architecture = (settings, width, classes)
        self.patients = patients
        members = range(settings.members)
        pooling = HEADS[settings.head].load("sitecal_client.models")
        output = OUTPUTS[settings.output].load("sitecal_client.models.outputs")
        poolings: list[Pooling] = [pooling(settings, width, classes, rng) for _ in members]
        features = poolings[0].features
        outputs: list[Output] = [
            output(settings, features, classes, rng, patients) for _ in members
        ]
        self.pooling = Poolings(poolings) if len(members) > 1 else poolings[0]
        self.output = Outputs(outputs) if len(members) > 1 else outputs[0]
        bound = self.output.spectral_bound
        self.spectral = SpectralBound(self.pooling.hidden_layers(), bound, rng) if bound else None

    def forward(self, batch: Batch) -> Tensor:
        """Float32 logits [size, classes], at the output layer's mean weights."""
        logits: Tensor = self.output(self.pooling(batch))
        return logits

    def loss(self, batch: Batch, targets: Tensor) -> Tensor:
        """`targets[i, y]` weighs bag i's cross-entropy for class y."""
        pooled, own_loss = self.pooling.pool_with_loss(batch, targets)
        return own_loss + self.output.loss(pooled, batch.row_targets(targets), batch.ops)

    def constrain(self) -> None:
        """Called after each optimiser step. It changes the weights in place."""
        if self.spectral is not None:
            self.spectral.enforce(self.pooling.hidden_layers())


def build_head(
    settings: ModelSettings, *, width: int, classes: int, seed: int, patients: int = 1
) -> Head:
    """On the CPU, with first weights that depend on the arguments alone.

    `patients` counts the federation's training patients. Only training depends on it.
    """
    return Head(settings, width, classes, np.random.default_rng(seed), patients)
