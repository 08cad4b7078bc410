"""MC Dropout: two more hidden layers, whose dropout stays on in prediction."""

import numpy as np
import torch
from torch import Tensor

from sitecal_client.models.ops import Dense, Ops
from sitecal_client.models.outputs.noise import Stream, fixed_uniform
from sitecal_client.models.outputs.output import Belief, Output, cross_entropy
from sitecal_shared.settings.output import HiddenLayerSettings

# TRUECAM's 0.1 overfits a few hundred patients, and its draws barely differ.
DROPOUT = 0.5


class DropoutOutput(Output):
    masks: Tensor

    def __init__(
        self,
        settings: HiddenLayerSettings,
        features: int,
        classes: int,
        rng: np.random.Generator,
        patients: int,
    ) -> None:
        super().__init__()
        # TRUECAM's 1,024 after a pooling of 512.
        width = settings.output_width or min(2 * features, 1024)
        self._rate = settings.output_dropout or DROPOUT
        self.first, self.second = Dense(features, width, rng), Dense(width, width, rng)
        self.last = Dense(width, classes, rng)
        kept = fixed_uniform(Stream.MASKS, settings.draws, 2, width) >= self._rate
        self.register_buffer("masks", kept.float() / (1 - self._rate))

    def forward(self, features: Tensor) -> Tensor:
        return self._logits(features, Ops())

    def loss(self, features: Tensor, targets: Tensor, ops: Ops) -> Tensor:
        return cross_entropy(self._logits(features, ops), targets)

    def predict(self, features: Tensor) -> Belief:
        hidden = self.first(features).relu()
        passes = [self.last(self.second(hidden * one).relu() * two) for one, two in self.masks]
        return Belief.averaging(torch.stack(passes, dim=1))

    def _logits(self, hidden: Tensor, ops: Ops) -> Tensor:
        for layer in (self.first, self.second):
            hidden = ops.dropped(layer(hidden).relu(), self._rate)
        logits: Tensor = self.last(hidden)
        return logits
