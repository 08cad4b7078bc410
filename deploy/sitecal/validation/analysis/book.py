"""One variant's measurements, gathered run by run and closed into a `Measure` for each key."""

from dataclasses import replace

import numpy as np
import pandas as pd

from sitecal.validation.analysis.cohort import Cohort, rows_of
from sitecal.validation.analysis.findings import Key
from sitecal.validation.analysis.measure import Measure
from sitecal.validation.analysis.shares import Share
from sitecal.validation.plan import Variant
from sitecal_client.cases.columns import GROUP_PREFIX
from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.metrics.bootstrap import recentred
from sitecal_shared.metrics.weights import ratio

# Resampling fewer patients of one kind than this shows too little of the doubt about them.
FEWEST_RESAMPLED = 5


class _Average:
    """Of a metric that each repeat has to itself, such as AUROC."""

    def __init__(self, repeats: int) -> None:
        self.total: Floats | float = 0.0
        self.by_repeat = np.full(repeats, np.nan)
        self.rows: list[Ints] = []
        self.sparse = 0  # repeats


class Book:
    def __init__(self, cohort: Cohort, variant: Variant) -> None:
        self.cohort, self.plan, self.study = cohort, cohort.plan, variant.study
        self.key = Key(variant.name)
        self.is_reference = variant.name == self.plan.variants[0].name
        self.alphas = self.plan.design.alphas
        self.shares: dict[Key, Share] = {}
        # For each of the cohort's rows; below zero where there is none.
        self.labels = np.full(len(cohort.site), -1)
        self.levels = {group: self.labels.copy() for group in self.study.groups}
        self.called: list[pd.Series] = []  # each repeat's likeliest labels, by the cohort's rows
        self._averages: dict[Key, _Average] = {}
        self._split_noise: dict[Key, Floats] = {}

    def admit(self, patients: pd.DataFrame) -> pd.DataFrame:
        """Numbers a run's patients, and notes their labels and groups."""
        patients = self.cohort.numbered(patients)
        rows = rows_of(patients)
        self.labels[rows] = patients["label"]
        for group, levels in self.levels.items():
            levels[rows] = patients[GROUP_PREFIX + group]
        return patients

    def share(self, key: Key, **kind: bool) -> Share:
        """The key names no hospital: a share has them all."""
        if key not in self.shares:
            self.shares[key] = Share(self.cohort, **kind)
        return self.shares[key]

    def average(
        self,
        key: Key,
        repeat: int,
        values: Floats | float,
        rows: Ints | None,
        *,
        sparse: bool = False,
    ) -> None:
        """A bare number gets no interval."""
        values = np.atleast_1d(values)
        if np.isnan(values[0]):
            return
        average = self._averages.setdefault(key, _Average(self.plan.design.repeats))
        average.total = average.total + values
        average.by_repeat[repeat] = values[0]
        average.sparse += sparse
        if rows is not None:
            average.rows.append(rows)

    def add_split_noise(self, key: Key, above: Floats, below: Floats) -> None:
        """From a share's two sums in each of some splits, which are independent draws."""
        if len(below) > 1 and below.any():
            residuals = above - below * above.sum() / below.sum()
            noise = np.array([len(below) * residuals.var(ddof=1), below.sum()])
            self._split_noise[key] = self._split_noise.get(key, 0) + noise

    def close(self) -> dict[Key, Measure]:
        measures = {key: self._averaged(key, average) for key, average in self._averages.items()}
        for key, share in self.shares.items():
            for hospital, measure in share.measures().items():
                measures[key.but(hospital=hospital)] = measure
        for key, (variance, total) in self._split_noise.items():
            if key in measures:
                error = float(ratio(np.sqrt(variance), total))
                measures[key] = replace(measures[key], monte_carlo_error=error)
        return measures

    def _averaged(self, key: Key, average: _Average) -> Measure:
        repeats = int(np.sum(~np.isnan(average.by_repeat)))
        values = np.asarray(average.total) / repeats
        seen = np.zeros(len(self.cohort.weights), dtype=bool)
        for rows in average.rows:
            seen[self.cohort.person[rows]] = True
        return Measure(
            values=recentred(values) if key.metric == "ece" else values,
            by_repeat=average.by_repeat,
            patients=int(seen.sum()) or None,
            sparse=2 * average.sparse > repeats,
        )
