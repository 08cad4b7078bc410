"""What conformal prediction takes and gives, one row for each patient."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sitecal_shared.arrays import Flags, Floats, Ints

# Labels that are not a class's index.
UNLABELLED = -1
OUT_OF_DOMAIN = -2


@dataclass(frozen=True)
class Scores:
    probabilities: Floats  # patients × classes
    labels: Ints
    ood: Floats  # distance from the training data
    noise: Floats  # uniform on [0, 1) and keyed to the patient, for APS
    level: Ints  # index in `Study.levels(calibration.group)`; zeros without that setting

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Flags | Ints) -> Self:
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})


class Reason(StrEnum):
    SINGLE = "single"  # the only reason to report; every other refers
    MULTIPLE = "multiple"
    EMPTY = "empty"
    OUT_OF_DOMAIN = "out-of-domain"
    NO_GUARANTEE = "no-guarantee"


@dataclass(frozen=True)
class Decisions:
    sets: Flags  # patients × classes
    passed: Flags  # passed the gate; true for everyone where there is none
    reasons: NDArray[np.str_]  # values of `Reason`

    @property
    def reported(self) -> Flags:
        return np.asarray(self.reasons == Reason.SINGLE)

    def take(self, rows: Flags | Ints) -> Self:
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})

    def replacing(self, rows: Flags, others: Self) -> Self:
        """A copy that has `others` in these rows."""
        order = np.arange(len(rows))
        order[rows] = len(rows) + np.arange(len(others.passed))
        pairs = ((name, [column, getattr(others, name)]) for name, column in vars(self).items())
        return type(self)(**{name: np.concatenate(both)[order] for name, both in pairs})
