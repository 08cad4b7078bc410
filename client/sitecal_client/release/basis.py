"""The patients whom a release was calibrated on. Apart from it, so that releases name nobody."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sitecal_client.folder import SiteFolder
from sitecal_shared.arrays import Flags
from sitecal_shared.conformal.masks import MASK_COLUMNS, MaskScores
from sitecal_shared.conformal.patients import ItemScores, Scores
from sitecal_shared.errors import SitecalError
from sitecal_shared.storage.atomic import write_bytes

_PER_PATIENT = ("labels", "ood", "noise", "level", "epistemic", "aleatoric")


@dataclass(frozen=True)
class Basis:
    patients: NDArray[np.object_]  # with repeats, where the scores are of items
    scores: Scores
    audited: Flags  # the others came from the study's table
    contributed: Flags  # to the histograms behind the federation's floors

    @classmethod
    def of(cls, patients: list[str], scores: Scores, *, audited: bool, contributed: bool) -> Self:
        flags = (np.full(len(patients), flag) for flag in (audited, contributed))
        return cls(np.array(patients, dtype=object), scores, *flags)

    def __len__(self) -> int:
        return len(self.patients)

    def take(self, rows: Flags) -> Self:
        scores = self.scores.take(rows)
        return type(self)(self.patients[rows], scores, self.audited[rows], self.contributed[rows])

    def joined(self, other: Self) -> Self:
        """A patient who is in both counts once."""
        new = other.take(~pd.Index(other.patients).isin(self.patients))
        return type(self)(
            np.concatenate([self.patients, new.patients]),
            Scores.joined([self.scores, new.scores]),
            np.concatenate([self.audited, new.audited]),
            np.concatenate([self.contributed, new.contributed]),
        )


def basis_file(folder: SiteFolder, release: str) -> Path:
    return folder.root / "calibrations" / f"{release}.parquet"


def save_basis(folder: SiteFolder, release: str, basis: Basis) -> None:
    frame = pd.DataFrame(
        {
            "patient": pd.array(basis.patients, dtype="str"),
            "audited": basis.audited,
            "contributed": basis.contributed,
            **{name: vars(basis.scores)[name] for name in _PER_PATIENT},
            **{f"p_{label}": p for label, p in enumerate(basis.scores.probabilities.T)},
        }
    )
    if isinstance(basis.scores, MaskScores):
        frame = frame.assign(**{name: list(vars(basis.scores)[name]) for name in MASK_COLUMNS})
    frame.attrs = {"version": 1, "items": isinstance(basis.scores, ItemScores)}
    write_bytes(basis_file(folder, release), frame.to_parquet(index=False))


def load_basis(folder: SiteFolder, release: str) -> Basis:
    path = basis_file(folder, release)
    try:
        frame = pd.read_parquet(path)
    except (OSError, ValueError) as error:
        raise SitecalError(f"Cannot read {path} ({error}). Restore it from a backup.") from error
    scores = Scores(
        probabilities=frame.filter(regex=r"^p_\d+$").to_numpy(np.float64),
        **{name: frame[name].to_numpy() for name in _PER_PATIENT},
    )
    if frame.attrs.get("items"):
        scores = ItemScores(**vars(scores), patient=pd.factorize(frame["patient"])[0])
    if "pixels" in frame:
        wide = {n: np.array(list(frame[n])).reshape(-1, size) for n, size in MASK_COLUMNS.items()}
        scores = MaskScores(**vars(scores), **wide)
    flags = (frame[name].to_numpy(np.bool_) for name in ("audited", "contributed"))
    return Basis(frame["patient"].to_numpy(object), scores, *flags)
