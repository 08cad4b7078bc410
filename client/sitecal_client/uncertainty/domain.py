"""TRUECAM's two out-of-domain scores, which the head gives from a patient's tiles."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from torch import Tensor

from sitecal_client.models.outputs.output import Output
from sitecal_client.uncertainty.decomposition import each_row
from sitecal_shared.arrays import Floats, Ints

# Bounds the memory of tiles × draws × classes.
ROWS_AT_ONCE = 2048


class TileScores:
    """A `TileReader` that keeps, for each slide, only what the two scores need."""

    def __init__(self, output: Output, temperature: float, bias: Floats, *, surest: int) -> None:
        self._output, self._scaling, self._surest = output, (temperature, bias), surest
        self._doubt: dict[int, Floats] = defaultdict(lambda: np.zeros(2))  # sum and count
        self._lowest: dict[int, Floats] = defaultdict(lambda: np.zeros(0))

    def __call__(self, features: Tensor, slides: Ints) -> None:
        for first in range(0, len(slides), ROWS_AT_ONCE):
            rows = slice(first, first + ROWS_AT_ONCE)
            self._read(features[rows], slides[rows])

    def by_probability(self, patient: Ints) -> Floats:
        """1 - the mean over the patient's tiles of the top probability."""
        slides = np.array([self._doubt[slide] for slide in range(len(patient))]).reshape(-1, 2)
        total, count = (np.bincount(patient, column) for column in slides.T)
        return np.asarray(total / count, dtype=np.float64)

    def by_uncertainty(self, patient: Ints) -> Floats:
        """The mean over the patient's least uncertain tiles."""
        each = ([self._lowest[slide] for slide in own] for own in _slides_of(patient))
        return np.array([self._least(own).mean() for own in each], dtype=np.float64)

    def _read(self, features: Tensor, slides: Ints) -> None:
        belief = self._output.predict(features)
        distance = belief.distance
        if distance is not None and not belief.averaged:  # nothing here needs its draws
            belief = replace(belief, draws=None)
        tiles = each_row(belief, *self._scaling)
        doubt = 1 - tiles.probabilities.max(axis=1)
        uncertainty = tiles.epistemic if distance is None else distance.cpu().double().numpy()
        for slide in np.unique(slides).tolist():
            own = slides == slide
            self._doubt[slide] += doubt[own].sum(), own.sum()
            self._lowest[slide] = self._least([self._lowest[slide], uncertainty[own]])

    def _least(self, parts: list[Floats]) -> Floats:
        return np.sort(np.concatenate(parts))[: self._surest].copy()


def _slides_of(patient: Ints) -> list[range]:
    """A patient's slides are scored one after another."""
    counts = np.bincount(patient)
    return [range(end - count, end) for end, count in zip(counts.cumsum(), counts, strict=True)]
