"""Thresholds from the sites' summed score histograms. They guarantee nothing at any one site."""

import math

import numpy as np

from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.conformal.evidence import Shortfall
from sitecal_shared.conformal.gate import Gate, gate_in_force, passing
from sitecal_shared.conformal.grid import BINS, UPPER_EDGES, bin_of
from sitecal_shared.conformal.nonconformity import calibration_scores
from sitecal_shared.conformal.patients import ItemScores, Scores
from sitecal_shared.conformal.ranks import fewest_patients, rank, step_past
from sitecal_shared.errors import SitecalError
from sitecal_shared.record import Record
from sitecal_shared.settings.calibration import CalibrationSettings
from sitecal_shared.study import Study


class Quantile(Record):
    """A bin's upper edge, and the two edges that it can become with one patient fewer."""

    value: float
    lower: float
    upper: float

    def without(self, left_out: Floats) -> Floats:
        return step_past(left_out, lower=self.lower, upper=self.upper)


def values_of(quantiles: tuple[Quantile, ...]) -> Floats:
    """As one row."""
    return np.array([[quantile.value for quantile in quantiles]])


class Floors(Record):
    """What the coordinator publishes for one alpha: edges of the grid, never counts."""

    alpha: float
    floors: tuple[Quantile, ...]  # by class, for a site short of that class; infinite means none
    mixture: tuple[Quantile, ...]  # by class, for a site that cannot calibrate
    pooled: float  # one threshold for every site and class, for comparison only

    def check(self, study: Study) -> None:
        if (self.alpha, len(self.floors)) != (study.calibration.alpha, len(study.classes)):
            raise SitecalError(
                f"the federation's thresholds are for alpha {self.alpha} and {len(self.floors)} "
                f"classes, but the study has alpha {study.calibration.alpha} and "
                f"{len(study.classes)} classes; use the thresholds made for this study"
            )

    def borrowed(
        self, counts: list[int], settings: CalibrationSettings, shortfall: Shortfall | None
    ) -> tuple[int, ...]:
        """The classes that rest on these, at a site with that many patients of each."""
        if shortfall == "patients":
            return tuple(y for y, quantile in enumerate(self.mixture) if quantile.value < math.inf)
        if shortfall is not None or settings.guarantee != "auto":
            return ()
        short = (y for y, count in enumerate(counts) if count < fewest_patients(settings))
        return tuple(y for y in short if self.floors[y].value < math.inf)


def score_histograms(scores: Scores, study: Study, *, gate: Gate | None) -> Ints:
    """classes × BINS: the true label's score, for calibration patients who pass the site's gate."""
    by_label = calibration_scores(scores, study)
    passed = passing(gate_in_force(scores, study.calibration, gate), scores.ood)
    rows = np.flatnonzero(passed & (scores.labels >= 0))
    if isinstance(scores, ItemScores):
        each_class = (passed & (scores.labels == label) for label in range(len(study.classes)))
        rows = np.concatenate([scores.one_each(among) for among in each_class])
    labels = scores.labels[rows].astype(np.int64)
    cells = labels * BINS + bin_of(by_label[rows, labels])
    return np.bincount(cells, minlength=len(study.classes) * BINS).reshape(-1, BINS)


def federation_floors(histograms: Ints, *, sites: int, alpha: float) -> Floors:
    """From the sum of `score_histograms` over that many sites."""
    if histograms.ndim != 2 or histograms.shape[1] != BINS or (histograms < 0).any():
        raise SitecalError(
            f"the summed score histograms are not counts in {BINS} bins for each class; "
            "check that every site runs the same version of sitecal"
        )
    running = histograms.cumsum(axis=1)
    sites = max(sites, 1)
    return Floors(
        alpha=alpha,
        floors=tuple(_quantile(counts, alpha, unseen=1) for counts in running),
        mixture=tuple(_quantile(counts, alpha, unseen=sites) for counts in running),
        pooled=_quantile(running.sum(axis=0), alpha, unseen=sites).value,
    )


def _quantile(running: Ints, alpha: float, *, unseen: int) -> Quantile:
    """At rank ⌈(1 − α)(N + unseen)⌉ of the N patients in a cumulative histogram."""
    patients = int(running[-1])

    def edge(position: int) -> float:
        if position > patients:
            return math.inf
        return float(UPPER_EDGES[np.searchsorted(running, position)])

    value = edge(rank(patients + unseen - 1, alpha))
    without_one = rank(patients + unseen - 2, alpha)
    if without_one >= patients:
        return Quantile(value=value, lower=math.inf, upper=math.inf)
    return Quantile(value=value, lower=edge(without_one), upper=edge(without_one + 1))
