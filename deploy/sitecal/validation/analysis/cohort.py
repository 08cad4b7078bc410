"""A study's patients, numbered once, so that each keeps one bootstrap weight throughout."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from sitecal.validation.plan import Plan
from sitecal.validation.runs import OUTSIDE, Run
from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.metrics.bootstrap import patient_weights
from sitecal_shared.metrics.weights import group_sums
from sitecal_shared.roles import Split
from sitecal_shared.seeds import derived_seed


class Cohort:
    """A row for each patient at each site. Outside patients, whom every site scores, come last."""

    def __init__(self, plan: Plan, runs: Iterable[Run]) -> None:
        known: set[tuple[bool, str, str]] = set()
        self.has_test_patients = False  # supplied as such
        for run in runs:
            self.has_test_patients |= bool((run.patients["split"] == Split.TEST).any())
            known.update(_identities(run.patients))
        position = {site: index for index, site in enumerate(plan.sites)}
        rows = sorted(known, key=lambda row: (row[0], position[row[1]], row[2]))
        self._rows = {identity: row for row, identity in enumerate(rows)}
        people = [(outside, "" if outside else site, patient) for outside, site, patient in rows]
        number = {person: index for index, person in enumerate(dict.fromkeys(people))}
        self.plan = plan
        self.person: Ints = np.array([number[person] for person in people], dtype=np.int64)
        self.site: Ints = np.array([position[site] for _, site, _ in rows], dtype=np.int64)
        self.weights = patient_weights(len(number), derived_seed(plan.seed, "bootstrap"))

    def numbered(self, patients: pd.DataFrame) -> pd.DataFrame:
        """Indexed by the cohort's rows and in their order, which pairs every variant's splits."""
        rows = np.array([self._rows[identity] for identity in _identities(patients)], np.int64)
        return patients.set_axis(pd.Index(rows)).sort_index()

    def weights_of(self, rows: Ints) -> Floats:
        return self.weights[self.person[rows]]

    def scopes(self, rows: Ints) -> dict[str, slice]:
        """Where each hospital lies among rising rows of the sites' own patients, and "": all."""
        edges = np.searchsorted(self.site[rows], np.arange(len(self.plan.sites) + 1)).tolist()
        hospitals = set(self.plan.hospitals)
        return {"": slice(0, len(rows))} | {
            site: slice(start, stop)
            for site, start, stop in zip(self.plan.sites, edges, edges[1:], strict=False)
            if stop > start and site in hospitals
        }

    def sums(self, values: Floats, groups: Ints, count: int) -> Floats:
        """Groups × draws, from a value and a group for each of the first rows. -1 is no group."""
        return group_sums(groups[: len(values)], count, self.weights, values, self.person)


def rows_of(patients: pd.DataFrame) -> Ints:
    return patients.index.to_numpy(np.int64)


def measured(patients: pd.DataFrame) -> pd.DataFrame:
    """In-domain patients whom results rest on. A site with supplied test patients gives those."""
    split = patients["split"]
    tested = split == Split.TEST
    elsewhere = ~patients["site"].isin(patients["site"][tested].unique())
    held_out = tested | (elsewhere & split.isin((Split.CALIBRATE, Split.PREDICT)))
    return patients[held_out & (patients["label"] >= 0)]


def _identities(patients: pd.DataFrame) -> Iterable[tuple[bool, str, str]]:
    columns = patients["split"] == OUTSIDE, patients["site"], patients["patient"]
    return zip(*(column.tolist() for column in columns), strict=True)
