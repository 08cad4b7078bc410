"""CLAM-SB: gated attention, with a loss on each bag's most and least attended tiles."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sitecal_client.models.abmil import GatedAttention
from sitecal_client.models.batch import Batch
from sitecal_client.models.ops import Dense
from sitecal_client.models.pooling import weighted_means
from sitecal_shared.settings.heads import ClamSettings


class Clam(GatedAttention):
    settings: ClamSettings
    attention_share = 1 / 2

    def __init__(
        self, settings: ClamSettings, width: int, classes: int, rng: np.random.Generator
    ) -> None:
        super().__init__(settings, width, classes, rng)
        self.subtyping = classes > 2 if settings.subtyping is None else settings.subtyping
        # For each class, how far a tile is evidence for it. Of the paper's two logits, only their
        # difference enters the loss.
        self.evidence = Dense(self.features, classes, rng)

    def hidden_layers(self) -> list[nn.Linear | nn.Conv2d]:
        return [layer for layer in super().hidden_layers() if layer is not self.evidence]

    def pool_with_loss(self, batch: Batch, targets: Tensor) -> tuple[Tensor, Tensor]:
        values, scores = self.encode(batch.tiles, batch.ops)
        top, bottom = _extremes(scores.detach(), batch, self.settings.instance_tiles)
        positive, negative = top.T @ targets / 2, bottom.T @ targets / 2
        # The bag's own loss has a weight of 1.
        weight = self.settings.instance_weight / (1 - self.settings.instance_weight)
        if self.subtyping:  # what is evidence for one subtype is none for the others
            negative = negative + top.T @ (targets.sum(1, keepdim=True) - targets)
            weight /= targets.shape[1]
        margins = self.evidence(values).float()
        # The smooth top-1 SVM loss of two classes, at a margin and a temperature of 1.
        losses = positive * functional.softplus(1 - margins)
        losses = losses + negative * functional.softplus(1 + margins)
        return weighted_means(values, scores, batch), weight * losses.sum()


def _extremes(scores: Tensor, batch: Batch, most: int) -> tuple[Tensor, Tensor]:
    """[size, T] each: equal shares for a bag's highest tiles, and for its lowest.

    A short bag gives half its tiles to each, so that no tile is both.
    """
    own = batch.bag == torch.arange(batch.size, device=scores.device)[:, None]
    ranks = torch.arange(min(most, len(scores)), device=scores.device)
    taken = ranks < own.sum(1, keepdim=True) // 2
    shares = taken / taken.sum(1, keepdim=True).clamp(min=1)

    def highest(values: Tensor) -> Tensor:
        tiles = torch.where(own, values, -torch.inf).topk(len(ranks)).indices
        return shares.new_zeros(own.shape).scatter_(1, tiles, shares)

    return highest(scores), highest(-scores)
