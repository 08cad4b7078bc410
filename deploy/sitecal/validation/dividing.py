"""One repeat's splits, which all of its arms and variants share."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sitecal.simulation.folders import split_key, tables_by_site
from sitecal.validation.plan import Plan
from sitecal_client.cases.cohort import Cohort, build_cohort
from sitecal_client.cases.folds import with_fold
from sitecal_client.cases.splits import assign_splits, keyed_uniform
from sitecal_shared.arrays import Ints
from sitecal_shared.conformal.patients import UNLABELLED
from sitecal_shared.conformal.ranks import fewest_patients
from sitecal_shared.errors import SitecalError
from sitecal_shared.roles import Role, Split
from sitecal_shared.seeds import derived_seed

FOLD_PREFIX = "fold:"


@dataclass(frozen=True, eq=False)
class Divided:
    """A site's patients in one repeat."""

    name: str
    rows: pd.DataFrame
    cohort: Cohort
    role: Role
    splits: NDArray[np.str_]

    def counts(self, classes: int, *splits: Split) -> Ints:
        return np.bincount(self.cohort.labels[np.isin(self.splits, splits)], minlength=classes)

    @property
    def measured(self) -> Ints:
        return np.flatnonzero((self.splits != Split.TRAIN) & (self.cohort.labels != UNLABELLED))

    @property
    def table(self) -> pd.DataFrame:
        """The case table from which a site arrives at these splits, whatever its study's α."""
        # No table can say `predict`. A site makes that of an out-of-domain patient who would train.
        rest = "" if self.role is Role.PREDICT else Split.TRAIN.value
        named = np.where(self.splits == Split.PREDICT, rest, self.splits)
        by_patient = pd.Series(named, index=self.cohort.patients, dtype="str")
        return self.rows.assign(split=self.rows["patient"].map(by_patient))


def divide(
    frame: pd.DataFrame, plan: Plan, roles: Mapping[str, Role], repeat: int
) -> dict[str, Divided]:
    design, key = plan.design, split_key(plan.repeat_seed(repeat))
    if folds := [column for column in frame.columns if column.startswith(FOLD_PREFIX)]:
        chosen = frame.groupby("patient")[folds[repeat % len(folds)]].first()
        frame = with_fold(frame.drop(columns=folds), chosen)
        if not frame["split"][frame["label"] != ""].isin(["", Split.TUNE]).any():
            frame = _with_tuning(frame, key, design.tune / (design.train + design.tune))
    divided = {}
    for site, rows in tables_by_site(frame).items():
        cohort = build_cohort(rows, plan.study)
        try:
            assignment = assign_splits(
                cohort,
                key=key,
                fewest_to_calibrate=fewest_patients(plan.study.calibration),
                role=roles.get(site),
                shares=(design.train, design.tune),
            )
        except SitecalError as error:
            raise SitecalError(f"At {site!r}, in repeat {repeat + 1}: {error}") from error
        divided[site] = Divided(site, rows, cohort, assignment.role, assignment.splits)
    return divided


def _with_tuning(frame: pd.DataFrame, key: bytes, share: float) -> pd.DataFrame:
    """Folds of only train and test: some training patients tune."""
    drawn = keyed_uniform(key, list(frame["patient"]), "tune") < share
    tunes = drawn & (frame["split"] == Split.TRAIN)
    return frame.assign(split=frame["split"].mask(tunes, Split.TUNE.value))


def shuffled(frame: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Labelled patients swap labels at random, across all sites."""
    labels = frame[frame["label"] != ""].groupby("patient")["label"].first()
    order = np.random.default_rng(derived_seed(seed, "shuffle")).permutation(len(labels))
    swapped = labels.iloc[order].set_axis(labels.index)
    return frame.assign(label=frame["patient"].map(swapped).fillna(""))
