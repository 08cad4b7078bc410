"""A site's role, and each patient's part in the study.

A keyed hash decides, so a patient keeps their split when the table grows or is reordered.
"""

import hmac
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sitecal_client.cases.cohort import Cohort
from sitecal_shared.arrays import Flags, Floats, Ints
from sitecal_shared.conformal.patients import UNLABELLED
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.roles import FEWEST_TO_TRAIN, SHARES, Role, Split

_BUCKETS = 10_000
# The shares that train and tune. The rest calibrate.
_LATE_SHARES = (0.0, 0.3)
_FORBIDDEN = {
    Role.TRAIN: [],
    Role.CALIBRATE: [Split.TRAIN],
    Role.PREDICT: [Split.TRAIN, Split.TUNE, Split.CALIBRATE],
}


@dataclass(frozen=True, eq=False)
class Assignment:
    role: Role
    splits: NDArray[np.str_]  # a value of `Split` for each of the cohort's patients

    def rows(self, *splits: Split) -> Ints:
        return np.flatnonzero(np.isin(self.splits, splits))


def assign_splits(
    cohort: Cohort,
    *,
    key: bytes,
    fewest_to_calibrate: int,
    role: Role | None = None,
    late: bool = False,
    shares: tuple[float, float] = SHARES,
) -> Assignment:
    """A `late` site joins a finished study, so it cannot train."""
    in_domain = cohort.labels >= 0
    named = np.array([split or "" for split in cohort.named_splits], dtype="U9")
    named[(cohort.labels == UNLABELLED) & (named != Split.TEST)] = Split.PREDICT
    named[~in_domain & np.isin(named, [Split.TRAIN, Split.TUNE])] = Split.PREDICT
    if late:
        named[named == Split.TRAIN] = ""
    if role is None:
        role = _default_role(cohort, named, fewest_to_calibrate)
    else:
        _refuse_contradiction(role, named, in_domain, cohort.patients)

    if role == Role.TRAIN:
        bucket = buckets(key, cohort.patients)
        to_tune, to_calibrate = np.rint(np.cumsum(_LATE_SHARES if late else shares) * _BUCKETS)
        role = Role.CALIBRATE if late else role
        hashed = np.select(
            [bucket >= to_calibrate, ~in_domain, bucket >= to_tune],
            [Split.CALIBRATE, Split.PREDICT, Split.TUNE],
            Split.TRAIN,
        )
    else:
        hashed = np.array(Split.CALIBRATE if role == Role.CALIBRATE else Split.PREDICT)
    return Assignment(role, np.where(named == "", hashed, named))


def buckets(key: bytes, patients: Sequence[str]) -> Ints:
    return (_hashes(key, patients) % _BUCKETS).astype(np.int64)


def keyed_uniform(key: bytes, patients: Sequence[str], purpose: str) -> Floats:
    """A number in [0, 1) for each patient, independent of their split and of other purposes."""
    # UTF-8 never contains 0xff, so no patient's hash is a purpose's key.
    purpose_key = hmac.digest(key, b"\xff" + purpose.encode(), "sha256")
    return (_hashes(purpose_key, patients) >> 11).astype(np.float64) / 2**53


def _hashes(key: bytes, patients: Sequence[str]) -> NDArray[np.uint64]:
    digests = (hmac.digest(key, patient.encode(), "sha256") for patient in patients)
    return np.fromiter((int.from_bytes(digest[:8]) for digest in digests), np.uint64)


def _can_train(named: NDArray[np.str_], in_domain: Flags) -> bool:
    return bool(np.isin(named[in_domain], ["", Split.TRAIN]).any())


def _default_role(cohort: Cohort, named: NDArray[np.str_], fewest_to_calibrate: int) -> Role:
    in_domain = cohort.labels >= 0
    labelled = cohort.count(np.flatnonzero(in_domain & (named != Split.TEST)))
    if Split.TRAIN in named or (labelled >= FEWEST_TO_TRAIN and _can_train(named, in_domain)):
        return Role.TRAIN
    if labelled >= fewest_to_calibrate or np.isin(named, _FORBIDDEN[Role.PREDICT]).any():
        return Role.CALIBRATE
    return Role.PREDICT


def _refuse_contradiction(
    role: Role, named: NDArray[np.str_], in_domain: Flags, patients: Sequence[str]
) -> None:
    cure = "Choose another role, or change the split column."
    for split in _FORBIDDEN[role]:
        if len(rows := np.flatnonzero(named == split)):
            raise SitecalError(
                f"The site's role is {role}, but the split column says {split} for "
                f"{listing(patients[row] for row in rows.tolist())}. {cure}"
            )
    if role == Role.TRAIN and in_domain.any() and not _can_train(named, in_domain):
        raise SitecalError(
            f"The site's role is train, but the split column leaves nobody to train on. {cure}"
        )
