"""Gated attention pooling (ABMIL), with TRUECAM's layers."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from sitecal_client.models.ops import Dense, Ops
from sitecal_client.models.pooling import WeightedPooling, hidden_width
from sitecal_shared.settings.heads import AttentionSettings


class GatedAttention(WeightedPooling):
    attention_share = 3 / 4  # of the hidden width

    def __init__(
        self, settings: AttentionSettings, width: int, classes: int, rng: np.random.Generator
    ) -> None:
        super().__init__()
        self.settings = settings
        self.features = hidden_width(settings, width)
        attention = settings.attention or int(self.features * self.attention_share)
        self.project = Dense(width, self.features, rng)
        self.gate = Dense(self.features, 2 * attention, rng)
        # The softmax would cancel a bias.
        self.score = Dense(attention, 1, rng, bias=False)

    def encode(self, tiles: Tensor, ops: Ops) -> tuple[Tensor, Tensor]:
        before, after = self.settings.input_dropout, self.settings.dropout
        hidden = ops.hidden(tiles, self.project, before=before, after=after)
        return hidden, ops.gated_scores(hidden, self.gate, self.score, after)

    def tile_features(self, tiles: Tensor) -> Tensor:
        """A tile alone needs no score."""
        return Ops().hidden(tiles, self.project, before=0, after=0).float()

    def attention(self, pieces: Iterable[Tensor]) -> Tensor:
        return torch.cat([self.encode(tiles, Ops())[1] for tiles in pieces]).softmax(0)
