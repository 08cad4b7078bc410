"""Order statistics for many calibrations and strata at once, each a look-up whatever α is."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sitecal_shared.arrays import Flags, Floats, Ints
from sitecal_shared.conformal.ranks import ranks_of

# Calibrations × patients searched at once. Fresh memory for more would cost as much as the search.
_CELLS_AT_ONCE = 2**16


@dataclass(frozen=True)
class Ranking:
    values: Floats  # stratum by stratum, rising within each
    members: NDArray[np.unsignedinteger]  # their places in `values`, calibration by calibration
    ends: Ints  # calibrations × strata: where each one's members end
    counts: Ints  # calibrations × strata

    @classmethod
    def of(cls, values: Floats, members: Flags, sizes: Ints | None = None) -> Self:
        """`members` is calibrations × values. The strata have these `sizes`, or there is one."""
        edges = np.append(0, len(values) if sizes is None else sizes).cumsum()
        narrow = np.min_scalar_type(len(values))
        places = np.zeros(np.count_nonzero(members) + 1, narrow)  # never empty, for `take`
        bounds, done = np.empty((len(members), len(edges)), np.int64), 0
        step = _CELLS_AT_ONCE // (len(values) + 1) + 1
        for first in range(0, len(members), step):
            rows = slice(first, first + step)
            cells, starts = (
                np.flatnonzero(members[rows]),
                np.arange(len(bounds[rows])) * len(values),
            )
            bounds[rows] = done + cells.searchsorted(starts[:, None] + edges)
            cells -= starts.repeat(bounds[rows, -1] - bounds[rows, 0])
            places[done : done + len(cells)] = cells
            done += len(cells)
        return cls(np.append(values, math.inf), places, bounds[:, 1:], np.diff(bounds))

    def highest(self, places: Ints) -> Floats:
        """calibrations × strata: the value at that place from the top. Infinite above the first."""
        found = self.values.take(self.members.take(self.ends - places, mode="clip"))
        return np.where(places > 0, found, math.inf)

    def thresholds(
        self, alpha: float, pac_delta: float | None = None, *, unseen: Ints | int = 0
    ) -> Floats:
        """As if each calibration had `unseen` more patients, who score above all the others."""
        patients = self.counts + np.reshape(unseen, (-1, 1))
        return self.highest(self.counts + 1 - ranks_of(patients, alpha, pac_delta))
