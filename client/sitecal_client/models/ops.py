"""The per-tile arithmetic that poolings are built from. It runs in the precision of its input."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sitecal_client.models.products import linear

# Gives uniform random bytes of a shape. A byte for each element costs a fraction of a float.
Noise = Callable[[tuple[int, ...]], Tensor]


def uniform_weights(shape: tuple[int, ...], inputs: int, rng: np.random.Generator) -> nn.Parameter:
    return nn.Parameter(torch.from_numpy(rng.uniform(-1, 1, shape) / np.sqrt(inputs)).float())


class Dense(nn.Linear):
    """A linear layer with PyTorch's usual first weights, drawn from `rng` alone."""

    def __init__(
        self, inputs: int, outputs: int, rng: np.random.Generator, *, bias: bool = True
    ) -> None:
        super().__init__(inputs, outputs, bias)
        for parameter in self.parameters():
            parameter.detach().copy_(uniform_weights(parameter.shape, inputs, rng).detach())

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)

    def reset_parameters(self) -> None:
        """Left empty, because the inherited method draws from the process's generator."""


class Norm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        weight, bias = self.weight.to(input.dtype), self.bias.to(input.dtype)
        return functional.layer_norm(input, self.normalized_shape, weight, bias, self.eps)


@dataclass(frozen=True)
class Dropout:
    """Drops each element whose random byte is below `cut`, so rates come in steps of 1/256."""

    cut: int

    @property
    def scale(self) -> float:
        """Restores the mean. It is folded into the weights, which saves a pass over the tiles."""
        return 256 / (256 - self.cut)


@dataclass(frozen=True)
class Ops:
    """Dropout acts only where there is `noise`."""

    noise: Noise | None = None

    def hidden(self, tiles: Tensor, layer: nn.Linear, *, before: float, after: float) -> Tensor:
        """Dropout, `layer`, ReLU and dropout: [T, D] to [T, H]."""
        first, second = self.dropout(before), self.dropout(after)
        weight: Tensor = layer.weight
        bias: Tensor = layer.bias
        if first.cut or second.cut:
            weight, bias = weight * (first.scale * second.scale), bias * second.scale
        return self._drop(linear(self._drop(tiles, first), weight, bias), second).relu_()

    def gated_scores(
        self, hidden: Tensor, gate: nn.Linear, score: nn.Linear, rate: float
    ) -> Tensor:
        """`score` of tanh(a) * sigmoid(b), where `gate` gives a and b: [T, H] to float32 [T]."""
        drop = self.gate_dropout(rate)
        content, opening = linear(hidden, gate.weight, gate.bias).chunk(2, dim=1)
        gated = self._drop(content.tanh() * opening.sigmoid(), drop)
        return linear(gated, score.weight * drop.scale).float().view(-1)

    def dropped(self, values: Tensor, rate: float) -> Tensor:
        """Plain dropout, for values of any shape."""
        drop = self.dropout(rate)
        return self._drop(values, drop) * drop.scale if drop.cut else values

    def dropout(self, rate: float) -> Dropout:
        return Dropout(0 if self.noise is None else min(round(rate * 256), 255))

    def gate_dropout(self, rate: float) -> Dropout:
        """Dropping out both factors of a product is the same as dropping the product more often."""
        return self.dropout(1 - (1 - rate) ** 2)

    def _drop(self, values: Tensor, drop: Dropout) -> Tensor:
        if self.noise is None or not drop.cut:
            return values
        return values * self.noise(tuple(values.shape)).ge_(drop.cut).to(values.dtype)
