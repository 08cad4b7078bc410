"""From tiles' beliefs to their slides': the mean of the probabilities, draw by draw."""

import numpy as np

from sitecal_client.models.outputs.output import Belief
from sitecal_client.training.slide_logits import SlideLogits
from sitecal_shared.arrays import Ints

_SMALLEST = np.finfo(np.float64).tiny


class SlideMeans:
    def __init__(self, slides: int, *, like: Belief) -> None:
        self._averaged, self._tiles = like.averaged, np.zeros(slides)
        self._sums = {
            name: np.zeros((slides, *logits.shape[1:]))
            for name in ("logits", "draws")
            if (logits := getattr(like, name)) is not None
        }

    def add(self, tiles: Belief, slides: Ints) -> None:
        np.add.at(self._tiles, slides, 1)
        for name, sums in self._sums.items():
            np.add.at(sums, slides, getattr(tiles, name).cpu().double().softmax(-1).numpy())

    def logits(self, patient: Ints) -> SlideLogits:
        """Temperature and bias then act on the slide."""
        logs = {
            name: np.log(np.maximum((sums.T / self._tiles).T, _SMALLEST))
            for name, sums in self._sums.items()
        }
        draws = logs["draws"].astype(np.float32) if "draws" in logs else None
        return SlideLogits(logs["logits"], patient, draws, self._averaged)
