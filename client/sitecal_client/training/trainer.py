"""A site's share of a round: a few AdamW steps on its own patients."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, tee

import numpy as np
import torch
from torch import Tensor

from sitecal_client.models.batch import Batch
from sitecal_client.models.ops import Ops
from sitecal_client.models.weights import flat_weights, load_flat_weights, tie_to_vector
from sitecal_client.training.adamw import AdamW
from sitecal_client.training.adamw import OptimiserState as OptimiserState
from sitecal_client.training.gradient import cpu_noise, gradient_and_loss
from sitecal_client.training.graphs import GraphedGradient, graphed_gradient
from sitecal_client.training.hardware import Arithmetic, fast_arithmetic
from sitecal_client.training.task import Task
from sitecal_shared.arrays import Floats, Ints, Singles
from sitecal_shared.errors import SitecalError
from sitecal_shared.study import TrainingSettings


@dataclass(frozen=True)
class LocalUpdate:
    weights: Singles
    # Over the steps, before the correction.
    mean_gradient: Singles
    loss: float
    optimiser: OptimiserState


class LocalTrainer:
    """Built once for a study. `labels` is aligned with `patients`."""

    def __init__(
        self,
        task: Task,
        patients: Ints,
        labels: Ints,
        class_weights: Floats,
        settings: TrainingSettings,
    ) -> None:
        self.model = task.model(seed=0)
        self._weights = tie_to_vector(self.model)
        self._task, self._patients, self._labels = task, patients, labels
        self._class_targets = np.diag(class_weights).astype(np.float32)
        self._settings = settings
        self._tiles = settings.tiles if settings.batching == "sampled" else None
        self._numbers_per_patient = task.numbers_per_patient(patients, self._tiles)
        self._graphed: GraphedGradient | None = None

    def run(
        self,
        weights: Singles,
        *,
        steps: int,
        batch_size: int,
        learning_rate: float,
        correction: Singles | None,
        optimiser: OptimiserState | None,
        seed: int,
    ) -> LocalUpdate:
        """A pure function of its arguments, bit for bit on one machine and thread count."""
        if len(self._patients) == 0:
            raise SitecalError("There are no training patients here. Give this site another role.")
        load_flat_weights(self.model, weights)
        decay = self._settings.weight_decay
        adamw = AdamW(self._weights, optimiser, learning_rate=learning_rate, weight_decay=decay)
        shift = None if correction is None else self._weights.new_tensor(correction)
        total = self._weights.new_zeros(len(weights) + 1)
        for result in self._gradients(steps, batch_size, seed):
            total += result
            adamw.step(result[:-1] if shift is None else result[:-1] + shift)
        mean = total.div_(steps).cpu().numpy()
        return LocalUpdate(flat_weights(self.model), mean[:-1], float(mean[-1]), adamw.state())

    def arithmetic(self, *, steps: int, batch_size: int) -> Arithmetic:
        """What rounds of this size are computed in."""
        if self._settings.precision == "float32":
            return Arithmetic()
        return fast_arithmetic(
            self._task.device,
            batch_numbers=self._numbers_per_patient * batch_size,
            batches=self._settings.rounds * steps,
        )

    def _gradients(self, steps: int, batch_size: int, seed: int) -> Iterator[Tensor]:
        """Each step's gradient and loss, at the weights of the moment it is asked for."""
        # Separate streams, so that reading ahead changes no draw.
        order_rng, tile_rng, noise_rng = np.random.default_rng(seed).spawn(3)
        draws, ahead = tee(islice(_passes(len(self._patients), batch_size, order_rng), steps))
        arithmetic = self.arithmetic(steps=steps, batch_size=batch_size)
        groups = (self._patients[drawn] for drawn in ahead)
        batches = self._task.batches(groups, self._tiles, tile_rng, arithmetic)
        if self._task.device.type == "cuda":
            self._graphed = graphed_gradient(self.model, self._task.device, arithmetic)
        for drawn in draws:
            targets = self._class_targets[self._labels[drawn]] / np.float32(batch_size)
            total: Tensor | None = None
            while len(targets):
                batch = next(batches)
                own, targets = targets[: batch.size], targets[batch.size :]
                part = self._gradient(batch, torch.from_numpy(own), int(noise_rng.integers(2**63)))
                total = part if total is None else total + part
            assert total is not None
            yield total

    def _gradient(self, batch: Batch, targets: Tensor, seed: int) -> Tensor:
        if self._graphed is not None:
            return self._graphed(self._weights, batch, targets, seed)
        return gradient_and_loss(self.model, replace(batch, ops=Ops(cpu_noise(seed))), targets)


def _passes(count: int, batch_size: int, rng: np.random.Generator) -> Iterator[Ints]:
    """Endless batches of positions: everyone is drawn once before anyone is drawn again."""
    waiting = np.empty(0, dtype=np.int64)
    while True:
        while len(waiting) < batch_size:
            waiting = np.concatenate([waiting, rng.permutation(count)])
        yield waiting[:batch_size]
        waiting = waiting[batch_size:]
