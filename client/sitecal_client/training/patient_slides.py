"""Which slides each patient has. Slides are numbered patient by patient."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from sitecal_client.training.selection import positions
from sitecal_client.training.slide_rows import AllRows
from sitecal_shared.arrays import Ints


class PatientSlides:
    """`stored[p]` lists the places in a store of patient p's slides."""

    def __init__(self, stored: Sequence[Sequence[int]]) -> None:
        self.places = np.fromiter(chain.from_iterable(stored), dtype=np.int64)
        self._counts = np.array([len(slides) for slides in stored], dtype=np.int64)
        self._firsts = self._counts.cumsum() - self._counts

    def rows(self, offsets: Ints) -> AllRows:
        return AllRows(offsets[self.places], np.diff(offsets)[self.places])

    def every(self, patients: Ints) -> Ints:
        counts = self._counts[patients]
        slides: Ints = self._firsts[patients].repeat(counts) + positions(counts)
        return slides

    def owners(self, patients: Ints) -> Ints:
        """For each of `every`, its patient's position among `patients`."""
        return np.arange(len(patients)).repeat(self._counts[patients])

    def one_each(self, patients: Ints, rng: np.random.Generator) -> Ints:
        slides: Ints = self._firsts[patients] + rng.integers(self._counts[patients])
        return slides
