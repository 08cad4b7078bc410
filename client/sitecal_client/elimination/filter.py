"""The frozen filter: which of a slide's tiles the head sees."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from sitecal_client.elimination.ambiguity import cluster_margin, layers_of, proxy_entropy
from sitecal_client.training.task import Task
from sitecal_shared.arrays import Flags, Floats, Singles
from sitecal_shared.protocol.step import Dimensions

Arrays = dict[str, Singles]
JUDGE = "judge"  # a tile model's first weights, whose latent vectors were clustered


def filter_arrays(dimensions: Dimensions, parameters: Singles, level: float | None) -> Arrays:
    """What `Pipeline.tile_filter` holds: all that decides a tile's fate."""
    if level is None:
        return {}
    settings = dimensions.study.elimination
    arrays: dict[str, object] = {"fewest": [settings.fewest_tiles]}
    if settings.method == "clusters":
        arrays |= {"dropped": parameters[: int(level)], "kept": parameters[int(level) :]}
        arrays["cutoff"] = [0]
    else:
        layers = layers_of(torch.tensor(parameters), dimensions)
        arrays |= {f"layer{depth}": layer.numpy() for depth, layer in enumerate(layers)}
        arrays["cutoff" if settings.rule == "cutoff" else "share"] = [level]
    return {name: np.array(array, dtype=np.float32) for name, array in arrays.items()}


class TileFilter:
    def __init__(self, arrays: Arrays, device: torch.device) -> None:
        self._arrays = arrays
        self._tensors = {name: torch.tensor(arrays[name], device=device) for name in sorted(arrays)}

    def __call__(self, pieces: Iterable[Tensor]) -> Flags:
        """Which tiles stay, given the vectors of one whole slide."""
        ambiguity = torch.cat([self._ambiguity(piece) for piece in pieces]).cpu().double().numpy()
        if "share" in self._arrays:
            cutoff = quantile_cutoff(ambiguity, self._arrays["share"].item())
        else:
            cutoff = self._arrays["cutoff"].item()
        return staying(ambiguity, cutoff, int(self._arrays["fewest"].item()))

    def _ambiguity(self, vectors: Tensor) -> Tensor:
        tensors = self._tensors
        if "kept" in tensors:
            return cluster_margin(vectors, tensors["kept"], tensors["dropped"])
        return proxy_entropy(vectors, [tensors[n] for n in tensors if n.startswith("layer")])


def filtered(task: Task, arrays: Arrays) -> Task:
    """Over the tiles that this filter keeps. Filtering twice is the same as once."""
    if JUDGE in arrays:
        arrays = dict(arrays)
        task = task.judged_by(arrays.pop(JUDGE))
    return task.keeping(TileFilter(arrays, task.device)) if arrays else task


def quantile_cutoff(ambiguity: Floats, share: float) -> float:
    return _smallest(ambiguity, max(len(ambiguity) - round(share * len(ambiguity)), 1))


def staying(ambiguity: Floats, cutoff: float, fewest: int) -> Flags:
    """Tiles that tie stay together, so their order plays no part and no bag is emptied."""
    limit = float(np.maximum(cutoff, _smallest(ambiguity, min(fewest, len(ambiguity)))))
    # A tile that overflows has no ambiguity. It stays, and scoring then names its patient.
    return ~(ambiguity > limit)


def _smallest(values: Floats, rank: int) -> float:
    return float(np.partition(values, rank - 1)[rank - 1])
