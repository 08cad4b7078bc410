"""AdamW on one flat vector, with all its state on the device, so that a graph can replay it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sitecal_shared.arrays import Singles


@dataclass(frozen=True)
class OptimiserState:
    first_moment: Singles
    second_moment: Singles
    steps: int


class AdamW:
    def __init__(self, weights: Tensor, weight_decay: float) -> None:
        self._weights, self._decay = weights, weight_decay
        self._first, self._second = torch.zeros_like(weights), torch.zeros_like(weights)
        self._steps, self._rate = weights.new_zeros(()), weights.new_zeros(())
        # The GPU's kernel would give a vector of this size to a few of its processors only.
        self._piece = 1024 * -(-len(weights) // 2**15) if weights.is_cuda else len(weights)

    def load(self, state: OptimiserState | None, learning_rate: float) -> None:
        assign(self._first, state.first_moment if state else None)
        assign(self._second, state.second_moment if state else None)
        self._steps.fill_(state.steps if state else 0)
        self._rate.fill_(learning_rate)

    def step(self, gradient: Tensor) -> None:
        self._steps += 1
        vectors = self._weights, gradient, self._first, self._second
        weights, gradients, firsts, seconds = (vector.split(self._piece) for vector in vectors)
        # The kernel behind torch.optim.AdamW, which itself takes seconds to import its compiler.
        torch._fused_adamw_(
            weights,
            gradients,
            firsts,
            seconds,
            max_exp_avg_sqs=[],
            state_steps=[self._steps] * len(weights),
            lr=self._rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=self._decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )

    def state(self) -> OptimiserState:
        return OptimiserState(fetch(self._first), fetch(self._second), int(self._steps))


def assign(vector: Tensor, values: Singles | None) -> None:
    """Overwrite `vector`. None stands for zeros."""
    if values is None:
        vector.zero_()
    else:
        # Torch warns of a read-only array, such as one decoded from a message.
        vector.copy_(torch.from_numpy(np.require(values, requirements=["C", "W"])))


def fetch(vector: Tensor) -> Singles:
    return vector.to("cpu", copy=True).numpy()
