"""Mean pooling: one hidden layer, then every tile counts alike."""

import numpy as np
import torch
from torch import Tensor

from sitecal_client.models.ops import Dense, Ops
from sitecal_client.models.pooling import WeightedPooling, hidden_width
from sitecal_shared.settings.heads import MeanSettings


class MeanPooling(WeightedPooling):
    def __init__(
        self, settings: MeanSettings, width: int, classes: int, rng: np.random.Generator
    ) -> None:
        super().__init__()
        self.settings = settings
        self.features = hidden_width(settings, width)
        self.project = Dense(width, self.features, rng)

    def encode(self, tiles: Tensor, ops: Ops) -> tuple[Tensor, Tensor]:
        before, after = self.settings.input_dropout, self.settings.dropout
        hidden = ops.hidden(tiles, self.project, before=before, after=after)
        return hidden, torch.zeros(len(tiles), device=tiles.device)
