"""A mean over patients that adds up over repeats and splits, and is resampled only at the end."""

import numpy as np

from sitecal.validation.analysis.cohort import Cohort
from sitecal.validation.analysis.measure import Measure
from sitecal_shared.arrays import Flags, Floats, Ints
from sitecal_shared.metrics.bootstrap import share_interval
from sitecal_shared.metrics.weights import ratio


class Share:
    """Σ above / Σ below, from each patient's two sums.

    A patient also moves the thresholds that others get. That `pull` on the two sums is zero in
    all, so it changes the draws and leaves the estimate. It acts on the patient's own site unless
    there is a `reach`, which divides every patient's pull among the sites.
    """

    def __init__(self, cohort: Cohort, *, bounded: bool = True, by_hospital: bool = True) -> None:
        self._cohort = cohort
        self._hospitals = cohort.plan.hospitals if by_hospital else ()
        self._bounded = bounded  # to 0 and 1
        self._sums = np.zeros((4, 0))  # above, below, and the pull on each
        plan = cohort.plan
        self._by_repeat = np.zeros((2, len(plan.sites), plan.design.repeats))
        self._reach: Floats | None = None

    def add(
        self,
        repeat: int,
        rows: Ints,
        above: Floats | Flags,
        below: Floats | Flags,
        pull: tuple[Floats, Floats] | None = None,
    ) -> None:
        if (missing := int(rows.max(initial=-1)) + 1 - self._sums.shape[1]) > 0:
            self._sums = np.pad(self._sums, ((0, 0), (0, missing)))
        for sums, values in zip(self._sums, (above, below, *(pull or ())), strict=False):
            sums[rows] += values
        for totals, values in zip(self._by_repeat, (above, below), strict=True):
            totals[:, repeat] += np.bincount(self._cohort.site[rows], values, len(totals))

    def spread_pull(self, reach: Floats) -> None:
        """For a threshold that sites share. `reach` is 2 × sites, for above and below."""
        self._reach = reach if self._reach is None else self._reach + reach

    def measures(self) -> dict[str, Measure]:
        """For each hospital, and under "", for all sites' patients."""
        cohort, plan = self._cohort, self._cohort.plan
        own = self._sums[:2] + self._sums[2:] if self._reach is None else self._sums[:2]
        draws = np.array([cohort.sums(values, cohort.site, len(plan.sites)) for values in own])
        if self._reach is not None:
            everyone = np.zeros_like(cohort.site)
            pulls = np.array([cohort.sums(pull, everyone, 1) for pull in self._sums[2:]])
            parts = np.nan_to_num(ratio(self._reach, self._reach.sum(axis=1, keepdims=True)))
            draws += parts[:, :, None] * pulls
        sites = cohort.site[: self._sums.shape[1]]
        found = {"": self._measure(draws.sum(axis=1), sites >= 0, self._by_repeat.sum(axis=1))}
        for site in self._hospitals:
            index = plan.sites.index(site)
            found[site] = self._measure(draws[:, index], sites == index, self._by_repeat[:, index])
        return {scope: measure for scope, measure in found.items() if measure}

    def totals(self, groups: Ints, count: int) -> tuple[Floats, Ints]:
        """Each group's estimate and its patients, with no resampling. Group -1 is left out."""
        groups = groups[: self._sums.shape[1]]
        held = (self._sums[1] > 0) & (groups >= 0)
        sums = np.array([np.bincount(groups[held], row[held], count) for row in self._sums[:2]])
        return ratio(*sums), np.bincount(groups[held], minlength=count)

    def by_group(self, groups: Ints, count: int) -> list[Measure | None]:
        """Without the pull, which is known only for whole sites."""
        draws = np.array([self._cohort.sums(values, groups, count) for values in self._sums[:2]])
        groups, unknown = groups[: self._sums.shape[1]], np.zeros_like(self._by_repeat[:, 0])
        return [self._measure(draws[:, group], groups == group, unknown) for group in range(count)]

    def _measure(self, draws: Floats, within: Flags, by_repeat: Floats) -> Measure | None:
        rows = np.flatnonzero(within & (self._sums[1] > 0))
        if not len(rows):
            return None
        values, below = ratio(*draws), self._sums[1, rows]
        values[0] = self._sums[0, rows].sum() / below.sum()
        # Kish's effective number, for patients who were measured unequally often.
        patients = np.maximum(draws[1], 0) * below.sum() / (below @ below)
        return Measure(
            values=values,
            by_repeat=ratio(*by_repeat),
            patients=len(np.unique(self._cohort.person[rows])),
            effective=float(patients[0]),
            limits=share_interval(values, patients) if self._bounded else None,
        )
