"""A head is a pooling with an output layer."""

from collections.abc import Callable, Iterable

import numpy as np
from torch import Tensor, nn

from sitecal_client.models.batch import Batch
from sitecal_client.models.poolings import POOLINGS
from sitecal_client.models.softmax import SoftmaxOutput
from sitecal_shared.settings.model import ModelSettings

OUTPUTS: dict[str, Callable[[ModelSettings, int, int, np.random.Generator], nn.Module]] = {
    "softmax": SoftmaxOutput,
}


class Head(nn.Module):
    def __init__(
        self, settings: ModelSettings, width: int, classes: int, rng: np.random.Generator
    ) -> None:
        super().__init__()
        # Heads of one architecture differ in their weights alone.
        self.architecture = (settings, width, classes)
        self.pooling = POOLINGS[settings.head](settings, width, rng)
        self.output = OUTPUTS[settings.output](settings, self.pooling.features, classes, rng)

    def forward(self, batch: Batch) -> Tensor:
        """Float32 logits [size, classes]."""
        logits: Tensor = self.output(self.pooling(batch))
        return logits

    def loss(self, batch: Batch, targets: Tensor) -> Tensor:
        """`targets[i, y]` weighs bag i's cross-entropy for class y."""
        pooled, own_loss = self.pooling.pool_with_loss(batch, targets)
        logits: Tensor = self.output(pooled)
        return own_loss - (logits.log_softmax(1) * targets).sum()

    def forward_pieces(self, pieces: Iterable[Tensor]) -> Tensor:
        """Logits [1, classes] of one bag whose tiles are too many to hold at once."""
        logits: Tensor = self.output(self.pooling.pool_pieces(pieces))
        return logits


def build_head(settings: ModelSettings, *, width: int, classes: int, seed: int) -> Head:
    """On the CPU, with first weights that depend on the seed alone."""
    return Head(settings, width, classes, np.random.default_rng(seed))
