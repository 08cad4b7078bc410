"""The tile model's side of a head: a backbone, whose rows are tiles and not bags."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from sitecal_client.models.batch import Batch
from sitecal_client.models.pooling import Pooling
from sitecal_client.pixels.backbone import Backbone
from sitecal_shared.settings.model import ModelSettings


@dataclass(frozen=True)
class TileBatch(Batch):
    """`tiles` is T × 3 × H × W, from 0 to 255, without padding."""

    @classmethod
    def singly(cls, tiles: Tensor) -> Self:
        return cls(tiles, torch.arange(len(tiles), device=tiles.device), len(tiles))

    def row_targets(self, targets: Tensor) -> Tensor:
        """Each tile inherits its slide's label, and a share of its weight."""
        members = self.bag[:, None] == torch.arange(self.size, device=self.bag.device)
        return (members / members.sum(dim=0)) @ targets


class TileEncoder(Pooling):
    def __init__(
        self, settings: ModelSettings, width: int, classes: int, rng: np.random.Generator
    ) -> None:
        super().__init__()
        assert settings.backbone
        self.backbone = Backbone(settings.backbone, rng)
        self.features = self.backbone.features
        self._pretrained = settings.backbone.sha256 is not None

    def forward(self, batch: Batch) -> Tensor:
        """[T, features]. The tiles' probabilities are averaged, and never their vectors."""
        latent: Tensor = self.backbone(batch.tiles, training=batch.ops.noise is not None)
        return latent

    def pool_pieces(self, pieces: Iterable[Batch]) -> Tensor:
        return torch.cat([self(piece) for piece in pieces])

    def hidden_layers(self) -> list[nn.Linear | nn.Conv2d]:
        """None of a pretrained network's, which a bound would rob of what it has learnt."""
        layers = [one for one in self.modules() if isinstance(one, nn.Linear | nn.Conv2d)]
        return [] if self._pretrained else layers
