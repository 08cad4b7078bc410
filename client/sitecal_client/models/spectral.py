"""Spectral normalisation, as a projection after each optimiser step."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.nn import functional

# A convolution counts as the matrix of its filters.
Layer = nn.Linear | nn.Conv2d


class SpectralBound(nn.Module):
    """Holds an estimate of each matrix's first singular vector, which each step refines once.

    The estimates are parameters that get no gradient. So they travel with the weights, and a round
    still depends on nothing but what it was sent.
    """

    def __init__(self, layers: Sequence[Layer], bound: float, rng: np.random.Generator) -> None:
        super().__init__()
        self._bound = bound
        self.vectors = nn.ParameterList(
            functional.normalize(
                torch.from_numpy(rng.normal(size=len(layer.weight))).float(), dim=0
            )
            for layer in layers
        )

    @torch.no_grad()
    def enforce(self, layers: Sequence[Layer]) -> None:
        for layer, vector in zip(layers, self.vectors, strict=True):
            matrix = layer.weight.view(len(vector), -1)
            image = matrix @ functional.normalize(vector @ matrix, dim=0)
            norm = image.norm()
            vector.copy_(torch.where(norm > 0, image / norm, vector))
            matrix.mul_((self._bound / norm).clamp(max=1))
