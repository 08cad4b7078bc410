"""What conformal prediction takes and gives, one row for each patient."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sitecal_shared.arrays import Flags, Floats, Ints
from sitecal_shared.settings.calibration import Uncertainty

# Labels that are not a class's index.
UNLABELLED = -1
OUT_OF_DOMAIN = -2


def entropy(probabilities: Floats) -> Floats:
    """In nats, over the last axis."""
    logs = np.log(probabilities, out=np.zeros_like(probabilities), where=probabilities > 0)
    return np.asarray(0.0 - (probabilities * logs).sum(axis=-1))


@dataclass(frozen=True)
class Scores:
    probabilities: Floats  # patients × classes
    labels: Ints
    ood: Floats  # the score that `calibration.ood_score` names; larger is stranger
    noise: Floats  # uniform on [0, 1) and keyed to the patient, for APS
    level: Ints  # index in `Study.levels(calibration.group)`; zeros without that setting
    # The two parts of the uncertainty, in nats.
    epistemic: Floats
    aleatoric: Floats

    @classmethod
    def of(cls, probabilities: ArrayLike, labels: ArrayLike | None = None, **given: Any) -> Self:
        """From bare probabilities, whose uncertainty is all aleatoric. Any field may be `given`."""
        table = np.asarray(probabilities, dtype=np.float64)
        zeros = np.zeros(len(table))
        columns: dict[str, Any] = {
            "labels": np.full(len(table), UNLABELLED) if labels is None else np.asarray(labels),
            "ood": zeros,
            "noise": zeros,
            "level": zeros.astype(np.int64),
            "epistemic": zeros,
            "aleatoric": entropy(table),
        }
        return cls(table, **columns | given)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        names = vars(parts[0])
        return cls(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in names})

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def likeliest(self) -> Ints:
        return np.asarray(self.probabilities.argmax(axis=1))

    @property
    def confidence(self) -> Floats:
        return np.asarray(self.probabilities.max(axis=1), dtype=np.float64)

    def uncertainty(self, kind: Uncertainty = "total") -> Floats:
        if kind == "total":
            return self.epistemic + self.aleatoric
        return self.epistemic if kind == "epistemic" else self.aleatoric

    def take(self, rows: Flags | Ints | slice) -> Self:
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})


@dataclass(frozen=True, kw_only=True)
class ItemScores(Scores):
    """Rows are slides or patches, whose labels may differ within a patient.

    `noise` is keyed to the item.
    """

    patient: Ints  # any number that is the same for a patient's items, and for nobody else's

    def one_each(self, among: Flags | bool = True) -> Ints:
        """The row of one item drawn at random for each patient, so that counts are of patients."""
        rows = np.flatnonzero(np.broadcast_to(among, len(self)))
        rows = rows[np.argsort(self.noise[rows], kind="stable")]
        return rows[np.unique(self.patient[rows], return_index=True)[1]]


class Reason(StrEnum):
    SINGLE = "single"  # the only reason to report; every other refers
    MULTIPLE = "multiple"
    EMPTY = "empty"
    NOT_LIKELIEST = "not-likeliest"  # one label, but the model favours another
    OUT_OF_DOMAIN = "out-of-domain"
    NO_GUARANTEE = "no-guarantee"
    DEFERRED = "deferred"  # among the most uncertain
    LOW_CONFIDENCE = "low-confidence"  # one label, but below what the bound on errors asks
    NO_ERROR_BOUND = "no-error-bound"  # one label, but the site has shown no such bound at all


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
