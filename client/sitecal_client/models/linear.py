"""A linear probe: the mean embedding goes straight to the output layer."""

import numpy as np
import torch
from torch import Tensor

from sitecal_client.models.ops import Ops
from sitecal_client.models.pooling import WeightedPooling
from sitecal_shared.settings.model import ModelSettings


class LinearProbe(WeightedPooling):
    def __init__(
        self, settings: ModelSettings, width: int, classes: int, rng: np.random.Generator
    ) -> None:
        super().__init__()
        self.features = width

    def encode(self, tiles: Tensor, ops: Ops) -> tuple[Tensor, Tensor]:
        return tiles, torch.zeros(len(tiles), device=tiles.device)
