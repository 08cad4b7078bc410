"""A site's share of a round: a few AdamW steps on its own patients."""

from collections.abc import Iterator
from itertools import islice, tee
from threading import Lock
from weakref import WeakValueDictionary

import numpy as np
import torch

from sitecal_client.models.head import Head
from sitecal_client.models.weights import load_flat_weights, tie_to_vector
from sitecal_client.training.adamw import OptimiserState as OptimiserState
from sitecal_client.training.graphs import GraphedStepper
from sitecal_client.training.hardware import Arithmetic, fast_arithmetic
from sitecal_client.training.stepper import Interventions, Stepper
from sitecal_client.training.stepper import LocalUpdate as LocalUpdate
from sitecal_client.training.task import Task
from sitecal_shared.arrays import Floats, Ints, Singles
from sitecal_shared.errors import SitecalError
from sitecal_shared.settings.training import TrainingSettings

_steppers: WeakValueDictionary[object, Stepper] = WeakValueDictionary()
_one_at_a_time = Lock()


class LocalTrainer:
    """Built once for a study. `labels` is aligned with `patients`.

    After a run, `model` holds that run's weights.
    """

    def __init__(
        self,
        task: Task,
        patients: Ints,
        labels: Ints,
        class_weights: Floats,
        settings: TrainingSettings,
        interventions: Interventions | None = None,
    ) -> None:
        task.keep_on_device()
        self.model = task.model(seed=0)
        self._weights = tie_to_vector(self.model)
        self._task, self._patients, self._labels = task, patients, labels
        self._class_targets = np.diag(class_weights).astype(np.float32)
        self._settings, self._interventions = settings, interventions
        self._tiles = settings.tiles if settings.batching == "sampled" else None
        read = 1 if task.trains_on_means else self._tiles
        self._numbers_per_patient = task.numbers_per_patient(patients, read)
        self._stepper: Stepper | None = None  # keeps the shared one alive between runs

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
        with _one_at_a_time:
            arithmetic = self.arithmetic(steps=steps, batch_size=batch_size)
            stepper = self._stepper = _shared_stepper(
                self._task, self.model, decay, arithmetic, self._interventions
            )
            stepper.start(self._weights, correction, optimiser, learning_rate)
            self._take_steps(stepper, arithmetic, steps, batch_size, seed)
            return stepper.finish(self._weights, steps)

    def arithmetic(self, *, steps: int, batch_size: int) -> Arithmetic:
        """What rounds of this size are computed in."""
        if self._settings.precision == "float32":
            return Arithmetic()
        return fast_arithmetic(
            self._task.device,
            batch_numbers=self._numbers_per_patient * batch_size,
            batches=self._settings.rounds * steps,
        )

    def _take_steps(
        self, stepper: Stepper, arithmetic: Arithmetic, steps: int, batch_size: int, seed: int
    ) -> None:
        # Separate streams, so that reading ahead changes no draw.
        order_rng, tile_rng, noise_rng = np.random.default_rng(seed).spawn(3)
        draws, ahead = tee(islice(passes(len(self._patients), batch_size, order_rng), steps))
        groups = (self._patients[drawn] for drawn in ahead)
        batches = self._task.batches(groups, self._tiles, tile_rng, arithmetic)
        for drawn in draws:
            targets = self._class_targets[self._labels[drawn]] / np.float32(batch_size)
            while len(targets):
                batch = next(batches)
                own, targets = targets[: batch.size], targets[batch.size :]
                stepper.add(batch, torch.from_numpy(own), noise_rng.bit_generator.random_raw())
            stepper.update()


def _shared_stepper(
    task: Task,
    like: Head,
    weight_decay: float,
    arithmetic: Arithmetic,
    interventions: Interventions | None,
) -> Stepper:
    """A simulation's sites share one stepper and its graphs. It is freed with the last of them."""
    styles = interventions and interventions.key
    key = (like.architecture, like.patients, task.device, weight_decay, arithmetic, styles)
    stepper = _steppers.get(key)
    if stepper is None:
        head = task.model(seed=0)
        # A graph cannot hold a network that waits for the host, as some backbones may.
        if task.device.type == "cuda" and not like.architecture[0].backbone:
            stepper = GraphedStepper(head, weight_decay, arithmetic, interventions)
        else:
            stepper = Stepper(head, weight_decay, interventions)
        _steppers[key] = stepper
    return stepper


def passes(count: int, batch_size: int, rng: np.random.Generator) -> Iterator[Ints]:
    """Endless batches of positions: everyone is drawn once before anyone is drawn again."""
    waiting = np.empty(0, dtype=np.int64)
    while True:
        while len(waiting) < batch_size:
            waiting = np.concatenate([waiting, rng.permutation(count)])
        yield waiting[:batch_size]
        waiting = waiting[batch_size:]
