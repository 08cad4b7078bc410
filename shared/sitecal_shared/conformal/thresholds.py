"""A site's thresholds, from its calibration patients who passed the gate.

Everything here serves many calibrations at once, each on its own subset of the same patients.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import get_args

import numpy as np

from sitecal_shared.arrays import Flags, Floats, Ints
from sitecal_shared.conformal import risk
from sitecal_shared.conformal.evidence import Shortfall
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN, Scores
from sitecal_shared.conformal.ranking import Ranking
from sitecal_shared.conformal.ranks import fewest_patients
from sitecal_shared.conformal.strata import level_names, rare_classes, stratify
from sitecal_shared.study import Study

SHORTFALLS: tuple[Shortfall | None, ...] = (None, *get_args(Shortfall))

# Gives thresholds of the federation, calibrations × classes, to a site that turns out to need them.
Lent = Callable[[], Floats]


@dataclass(frozen=True)
class Sample:
    """The in-domain patients who calibrate and pass the gate, in rising order of score."""

    rows: Ints  # among all the patients
    scores: Floats  # of the true label
    labels: Ints
    level: Ints
    members: Flags  # calibrations × these patients
    # For each calibration:
    strangers: Ints  # out-of-domain patients who passed
    controlled: Flags  # whether risk control counts those
    _by_stratum: dict[object, tuple[Ranking, Ints]] = field(default_factory=dict, init=False)

    @cached_property
    def patients(self) -> Ints:
        return np.asarray(self.members.sum(axis=1, dtype=np.uint32), dtype=np.int64)

    @cached_property
    def overall(self) -> Ranking:
        return Ranking.of(self.scores, self.members)

    def by_stratum(self, study: Study, pooled: tuple[int, ...]) -> tuple[Ranking, Ints]:
        """With `Strata.table`. Kept, since every α and most rules ask for the same."""
        key = (study.calibration.group, pooled)
        if key not in self._by_stratum:
            strata = stratify(self.labels, self.level, study, pooled)
            order = strata.order
            ranking = Ranking.of(self.scores[order], self.members[:, order], strata.sizes)
            self._by_stratum[key] = ranking, strata.table
        return self._by_stratum[key]


@dataclass(frozen=True)
class Thresholds:
    table: Floats  # calibrations × levels × classes
    shortfalls: Ints  # an index in SHORTFALLS; zero where the guarantee holds


def sample_of(
    scores: Scores, by_label: Floats, study: Study, *, calibrates: Flags, passed: Flags
) -> Sample:
    """`calibrates` is calibrations × patients, and `passed` broadcasts to it."""
    strange, kept = scores.labels == OUT_OF_DOMAIN, calibrates & passed
    rows = np.flatnonzero(kept.any(axis=0) & ~strange)
    rows = rows[np.argsort(by_label[rows, scores.labels[rows]])]
    labels, members = scores.labels[rows].astype(np.int64, copy=False), kept[:, rows]
    return Sample(
        rows=rows,
        scores=by_label[rows, labels],
        labels=labels,
        level=scores.level[rows].astype(np.int64, copy=False),
        members=members,
        strangers=kept[:, strange].sum(axis=1),
        controlled=np.logical_and(calibrates[:, strange].any(axis=1), bool(study.out_of_domain)),
    )


def site_thresholds(
    sample: Sample, study: Study, floors: Lent, mixture: Lent, expected_counts: tuple[int, ...]
) -> Thresholds:
    table = np.empty((len(sample.patients), len(level_names(study)) or 1, len(study.classes)))
    pools: dict[tuple[int, ...], list[int]] = {}
    for patients in set(sample.patients.tolist()):
        pools.setdefault(rare_classes(study, patients, expected_counts), []).append(patients)
    for pooled, sizes in pools.items():
        alike = np.isin(sample.patients, sizes) if len(pools) > 1 else slice(None)
        table[alike] = stratum_thresholds(sample, study, pooled, floors)[alike]
    common, shortfalls = _common_thresholds(sample, study)
    np.maximum(table, common[:, None, None], out=table)
    too_few = sample.patients < fewest_patients(study.calibration)
    if too_few.any():
        table[too_few] = mixture()[too_few, None]
    shortfalls[too_few] = SHORTFALLS.index("patients")
    return Thresholds(table, shortfalls)


def stratum_thresholds(
    sample: Sample, study: Study, pooled: tuple[int, ...], floors: Lent
) -> Floats:
    """calibrations × levels × classes: what each stratum asks for, if anything, else −∞."""
    settings = study.calibration
    if settings.guarantee == "overall":
        return np.full((len(sample.members), 1, len(study.classes)), -math.inf)
    ranking, table = sample.by_stratum(study, pooled)
    own = ranking.thresholds(settings.alpha, settings.pac_delta)
    if settings.guarantee == "auto" and own.max() == math.inf:
        own = with_floors(own, floors())
    return own[:, table]


def with_floors(own: Floats, floors: Floats) -> Floats:
    """A class too small for its own threshold takes the federation's, or failing that none."""
    return np.where(own < math.inf, own, np.where(floors < math.inf, floors, -math.inf))


def _common_thresholds(sample: Sample, study: Study) -> tuple[Floats, Ints]:
    """The least threshold of every class. Infinite where risk control is unattainable."""
    settings = study.calibration
    common = np.full(len(sample.patients), -math.inf)
    shortfalls = np.zeros(len(common), dtype=np.int64)
    if settings.guarantee in ("auto", "overall"):
        common = sample.overall.thresholds(settings.alpha, settings.pac_delta)[:, 0]
    if settings.miss_risk is not None:
        costs = risk.miss_costs(study)
        limits = np.array(
            [
                risk.miss_threshold(
                    sample.scores[rows],
                    costs[sample.labels[rows]],
                    risk=settings.miss_risk,
                    bound=costs.max(),
                )
                for rows in sample.members
            ]
        )
        shortfalls[limits == math.inf] = SHORTFALLS.index("miss-risk")
        common = np.maximum(common, limits)
    if sample.controlled.any():
        # Risk control for the miss rate, where each out-of-domain patient is a certain miss.
        limits = sample.overall.thresholds(settings.alpha, unseen=sample.strangers)[:, 0]
        limits[~sample.controlled] = -math.inf
        shortfalls[limits == math.inf] = SHORTFALLS.index("out-of-domain")
        common = np.maximum(common, limits)
    return common, shortfalls
