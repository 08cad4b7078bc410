"""AdamW on one flat vector. Importing torch.optim would cost a site seconds at start-up."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from sitecal_shared.arrays import Singles

_FIRST_DECAY, _SECOND_DECAY, _EPSILON = 0.9, 0.999, 1e-8


@dataclass(frozen=True)
class OptimiserState:
    first_moment: Singles
    second_moment: Singles
    steps: int


class AdamW:
    def __init__(
        self,
        weights: Tensor,
        state: OptimiserState | None,
        *,
        learning_rate: float,
        weight_decay: float,
    ) -> None:
        self._weights, self._rate, self._decay = weights, learning_rate, weight_decay
        if state is None:
            self._first, self._second = torch.zeros_like(weights), torch.zeros_like(weights)
        else:
            self._first = weights.new_tensor(state.first_moment)
            self._second = weights.new_tensor(state.second_moment)
        self._steps = 0 if state is None else state.steps

    def step(self, gradient: Tensor) -> None:
        self._steps += 1
        self._first.lerp_(gradient, 1 - _FIRST_DECAY)
        self._second.lerp_(gradient.square(), 1 - _SECOND_DECAY)
        root = math.sqrt(1 - _SECOND_DECAY**self._steps)
        size = self._rate * root / (1 - _FIRST_DECAY**self._steps)
        spread = self._second.sqrt().add_(_EPSILON * root)
        self._weights.mul_(1 - self._rate * self._decay).addcdiv_(self._first, spread, value=-size)

    def state(self) -> OptimiserState:
        return OptimiserState(self._first.cpu().numpy(), self._second.cpu().numpy(), self._steps)
