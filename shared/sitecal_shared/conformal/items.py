"""Thresholds where a patient's items (slides, patches) differ in label.

The patient stays the unit. Risk control limits each patient's mean miss rate over their items, so
a patient with a thousand patches weighs no more than one with three.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sitecal_shared.arrays import Flags, Floats, Ints
from sitecal_shared.conformal import risk
from sitecal_shared.conformal.evidence import Evidence, Shortfall
from sitecal_shared.conformal.federation import Floors, values_of
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN, ItemScores
from sitecal_shared.conformal.ranks import fewest_patients
from sitecal_shared.conformal.strata import checked_levels, level_names
from sitecal_shared.conformal.thresholds import with_floors
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.settings.calibration import FOR_PATIENTS_ONLY
from sitecal_shared.study import Study


@dataclass(frozen=True)
class _MissRates:
    """Each patient's share of some of their items that a threshold misses."""

    scores: Floats  # of each item's true label; infinite for an item that is always missed
    owner: Ints  # from 0, with no gaps
    patients: Ints  # each owner's number among all the patients
    alpha: float

    def at(self, limits: float | Floats) -> Floats:
        """Under one threshold, or one for each patient."""
        missed = self.scores > np.broadcast_to(limits, len(self.patients))[self.owner]
        return np.asarray(np.bincount(self.owner, missed) / np.bincount(self.owner))

    def threshold(self) -> float:
        return risk.risk_threshold(self.at, self.scores, risk=self.alpha)

    def thresholds_without(self, everyone: int) -> Floats:
        """For each of all the patients, as the others would set it."""
        limits = np.full(everyone, self.threshold())
        order = np.argsort(self.scores)
        ascending, weights = self.scores[order], 1 / np.bincount(self.owner)[self.owner[order]]
        above = np.append(weights[::-1].cumsum()[::-1], 0)
        totals = above[np.searchsorted(ascending, ascending, side="right")]
        limits[self.patients] = risk.risk_thresholds_without(
            self.at, ascending, totals, patients=len(self.patients), risk=self.alpha
        )
        return limits


@dataclass(frozen=True)
class Items:
    """A site's calibration items."""

    scores: ItemScores
    by_label: Floats
    passed: Flags
    study: Study

    def __post_init__(self) -> None:
        settings = self.study.calibration
        if given := [name for name in FOR_PATIENTS_ONLY if getattr(settings, name) is not None]:
            raise SitecalError(
                f"{listing(given)} cannot be used where labels belong to items; "
                "remove that from [calibration], or give each patient one label"
            )

    def thresholds(self, floors: Floors) -> tuple[Floats, Evidence]:
        """levels × classes, and what stands behind them."""
        settings, overall, cells = self.study.calibration, self._overall(), list(self._cells())
        own = np.array([cell.threshold() for cell in cells])
        common = max(rates.threshold() for rates in overall)
        patients = len(overall[0].patients)
        shortfall: Shortfall | None = None
        if patients < fewest_patients(settings):
            shortfall = "patients"
        elif common == math.inf:
            shortfall = "out-of-domain"
        counts = [len(cell.patients) for cell in cells]
        table = self._combined(own[None], np.array([common]), np.array([patients]), floors)[0]
        strange = self.passed & (self.scores.labels == OUT_OF_DOMAIN)
        strangers = len(np.unique(self.scores.patient[strange]))
        in_domain = len(np.unique(self.scores.patient[self.scores.labels >= 0]))
        return table, Evidence(
            shortfall=shortfall,
            counts=tuple(counts),
            refused=in_domain - patients,
            out_of_domain=strangers if len(overall) > 1 else None,
            pooled=(),
            borrowed=floors.borrowed(counts, settings, shortfall),
            largest_cost=None,
            with_items=patients,
        )

    def thresholds_without(self, floors: Floors) -> tuple[Floats, Flags]:
        """For each item, the other patients' thresholds, and whether they give a guarantee."""
        owner, overall = self._owner, self._overall()
        everyone = int(owner.max(initial=-1)) + 1
        own = np.column_stack([cell.thresholds_without(everyone) for cell in self._cells()])
        common = np.max([rates.thresholds_without(everyone) for rates in overall], axis=0)
        others = len(overall[0].patients) - np.isin(np.arange(everyone), overall[0].patients)
        table = self._combined(own, common, others, floors)
        levels = checked_levels(self.scores.level, table.shape[1])
        return table[owner, levels], (common < math.inf)[owner]

    @property
    def _owner(self) -> Ints:
        return np.unique(self.scores.patient, return_inverse=True)[1]

    def _combined(self, own: Floats, common: Floats, patients: Ints, floors: Floors) -> Floats:
        """calibrations × levels × classes."""
        settings = self.study.calibration
        if settings.guarantee == "overall":
            own = np.full_like(own, -math.inf)
        elif settings.guarantee == "auto":
            own = with_floors(own, values_of(floors.floors))
        # Patients mix the classes in different shares, so covering each class need not cover all.
        table = np.maximum(own, common[:, None])
        table = table.reshape(len(own), len(level_names(self.study)) or 1, len(self.study.classes))
        table[patients < fewest_patients(settings)] = values_of(floors.mixture)
        return table

    def _overall(self) -> list[_MissRates]:
        """Over in-domain items and then, where risk control counts the others, over all."""
        strange = self.scores.labels == OUT_OF_DOMAIN
        controlled = bool(self.study.out_of_domain) and strange.any()
        return [self._rates(among) for among in (~strange, True)[: 1 + controlled]]

    def _cells(self) -> Iterator[_MissRates]:
        levels = len(level_names(self.study)) or 1
        level = checked_levels(self.scores.level, levels)
        for row in range(levels):
            for label in range(len(self.study.classes)):
                yield self._rates((level == row) & (self.scores.labels == label))

    def _rates(self, among: Flags | bool) -> _MissRates:
        rows = np.flatnonzero(self.passed & among)
        labels = self.scores.labels[rows]
        scores = np.where(labels >= 0, self.by_label[rows, labels.clip(min=0)], math.inf)
        patients, owner = np.unique(self._owner[rows], return_inverse=True)
        return _MissRates(scores, owner, patients, self.study.calibration.alpha)
