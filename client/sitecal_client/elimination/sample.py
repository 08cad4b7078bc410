"""The tiles that a filter is fitted on in one round."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sitecal_client.training.task import Task
from sitecal_shared.arrays import Floats, Ints

TILES_PER_PATIENT = 64


@dataclass(frozen=True)
class Tiles:
    vectors: Tensor
    patient: Tensor  # a position among those sampled
    label: Tensor
    weight: Tensor


def sampled_tiles(
    task: Task, patients: Ints, labels: Ints, class_weights: Floats, seed: int
) -> Iterator[Tiles]:
    """Each patient's tiles weigh about their class's weight in all, however many they are.

    Weights vary at random from round to round. Otherwise two rounds' sums could differ by the one
    tile that changed its cluster, and so reveal it.
    """
    tile_rng, weight_rng = np.random.default_rng(seed).spawn(2)
    first = 0
    for batch in task.tile_vectors(patients, TILES_PER_PATIENT, tile_rng):
        bag = batch.bag.cpu().numpy()
        bag = bag[bag < batch.size]
        label = labels[first + bag]
        weight = class_weights[label] / np.bincount(bag)[bag]
        weight *= weight_rng.uniform(0.5, 1.5, len(bag))
        columns = first + bag, label, weight.astype(np.float32)
        yield Tiles(
            batch.tiles[: len(bag)], *(torch.from_numpy(c).to(task.device) for c in columns)
        )
        first += batch.size
