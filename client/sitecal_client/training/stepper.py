"""The arithmetic of training steps: gradients, SCAFFOLD's correction and AdamW."""

import math
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from sitecal_client.models.batch import Batch
from sitecal_client.models.head import Head
from sitecal_client.models.ops import Noise, Ops
from sitecal_client.models.weights import tie_to_vector
from sitecal_client.training.adamw import AdamW, OptimiserState, assign, fetch
from sitecal_shared.arrays import Singles


class Interventions(Protocol):
    @property
    def key(self) -> tuple[object, ...]:
        """Equal for any two that do the same."""

    def loss(self, head: Head, batch: Batch, targets: Tensor) -> Tensor:
        """In place of the head's own."""


@dataclass(frozen=True)
class LocalUpdate:
    weights: Singles
    # Over the steps, before the correction.
    mean_gradient: Singles
    loss: float
    optimiser: OptimiserState


class Stepper:
    """Call `start`; for each step, `add` its batches and `update`; then `finish`.

    `start` sets everything that a result depends on, so sites can take turns with one.
    """

    def __init__(
        self, head: Head, weight_decay: float, interventions: Interventions | None = None
    ) -> None:
        self._interventions = interventions
        self._head, self._weights = head, tie_to_vector(head)
        self._adamw = AdamW(self._weights, weight_decay)
        self._correction = torch.zeros_like(self._weights)
        # Gradient and loss, of this step and of all the steps before it.
        self._step = self._weights.new_zeros(len(self._weights) + 1)
        self._total = torch.zeros_like(self._step)

    def start(
        self,
        weights: Tensor,
        correction: Singles | None,
        optimiser: OptimiserState | None,
        learning_rate: float,
    ) -> None:
        self._weights.copy_(weights)
        assign(self._correction, correction)
        self._adamw.load(optimiser, learning_rate)
        self._step.zero_()
        self._total.zero_()

    def add(self, batch: Batch, targets: Tensor, seed: int) -> None:
        """Add a batch's gradient to this step's, with dropout drawn from `seed`."""
        noise, device = cpu_noise(seed), self._weights.device
        batch = replace(batch, ops=Ops(lambda shape: noise(shape).to(device, non_blocking=True)))
        targets = targets.to(device, non_blocking=True)
        self._step += gradient_and_loss(self._head, batch, targets, self._interventions)

    def update(self) -> None:
        self._total += self._step
        self._adamw.step(self._step[:-1].add_(self._correction))
        self._head.constrain()
        self._step.zero_()

    def finish(self, weights: Tensor, steps: int) -> LocalUpdate:
        """Also writes the new weights to `weights`."""
        weights.copy_(self._weights)
        mean = fetch(self._total / steps)
        return LocalUpdate(fetch(self._weights), mean[:-1], float(mean[-1]), self._adamw.state())


def gradient_and_loss(
    head: Head, batch: Batch, targets: Tensor, interventions: Interventions | None = None
) -> Tensor:
    """The flat gradient followed by the loss. `targets[i, y]` weighs bag i's cross-entropy."""
    with torch.enable_grad():
        loss = (
            interventions.loss(head, batch, targets) if interventions else head.loss(batch, targets)
        )
    gradients = torch.autograd.grad(loss, list(head.parameters()), materialize_grads=True)
    return torch.cat([part.reshape(-1) for part in (*gradients, loss.detach())])


def cpu_noise(seed: int) -> Noise:
    """NumPy's raw bits come many times faster than torch's."""
    bits = np.random.SFC64(seed)

    def noise(shape: tuple[int, ...]) -> Tensor:
        count = math.prod(shape)
        words = bits.random_raw(-(-count // 8))
        return torch.from_numpy(words.view(np.uint8)[:count].reshape(shape))

    return noise
