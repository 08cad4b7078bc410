"""Thresholds that hospitals could share, for many splits at once. Only simulations have them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from sitecal_shared.arrays import Flags, Floats, Ints
from sitecal_shared.conformal.grid import UPPER_EDGES, bin_of
from sitecal_shared.conformal.ranking import Ranking
from sitecal_shared.conformal.thresholds import Sample
from sitecal_shared.settings.calibration import CalibrationSettings

# pooled: one threshold over everyone's scores. averaged: the mean of the sites' own overall
# thresholds. shared: one threshold from the summed histograms. federation: one for each class from
# those, as a site without labels gets.
SharedRule = Literal["pooled", "averaged", "shared", "federation"]


@dataclass(frozen=True)
class SharedThresholds:
    """From the hospitals that contribute, of which there may be none."""

    samples: Sequence[Sample]
    classes: int
    splits: int

    def of(self, rule: str, settings: CalibrationSettings) -> Floats:
        """splits × classes."""
        if rule == "pooled":
            found = self._overall.thresholds(settings.alpha, settings.pac_delta)
        elif rule == "averaged":
            found = self._averaged(settings)
        elif rule == "shared":
            found = _edge_above(self._overall.thresholds(settings.alpha, unseen=self._sites - 1))
        else:
            found = self._edges_by_class.thresholds(settings.alpha, unseen=self._sites - 1)
        return np.broadcast_to(found, (self.splits, self.classes))

    def floors(self, settings: CalibrationSettings) -> Floats:
        found = self._edges_by_class.thresholds(settings.alpha)
        return np.broadcast_to(found, (self.splits, self.classes))

    @cached_property
    def _sites(self) -> Ints:
        with_patients = sum(sample.patients > 0 for sample in self.samples)
        return np.asarray(np.maximum(with_patients, 1))

    @cached_property
    def _overall(self) -> Ranking:
        scores, _, members = self._everyone()
        order = np.argsort(scores)
        return Ranking.of(scores[order], members[:, order])

    @cached_property
    def _edges_by_class(self) -> Ranking:
        """What `federation_floors` would read from the histograms, without building them."""
        scores, labels, members = self._everyone()
        order, sizes = np.lexsort((scores, labels)), np.bincount(labels, minlength=self.classes)
        return Ranking.of(_edge_above(scores[order]), members[:, order], sizes)

    def _everyone(self) -> tuple[Floats, Ints, Flags]:
        """Members are one row, where they are the same in every split."""
        samples = self.samples
        scores = np.concatenate([np.empty(0), *(sample.scores for sample in samples)])
        labels = np.concatenate([np.empty(0, np.int64), *(sample.labels for sample in samples)])
        rows = max((len(sample.members) for sample in samples), default=1)
        parts = (np.broadcast_to(sample.members, (rows, len(sample.rows))) for sample in samples)
        members = np.vstack([np.empty((0, rows), np.bool_), *(part.T for part in parts)]).T
        return scores, labels, members

    def _averaged(self, settings: CalibrationSettings) -> Floats:
        """Over the sites that have a finite threshold."""
        own = np.empty((len(self.samples), self.splits, 1))
        for row, sample in zip(own, self.samples, strict=True):
            row[:] = sample.overall.thresholds(settings.alpha, settings.pac_delta)
        finite = own < math.inf
        total = own.sum(axis=0, where=finite)
        return np.where(finite.any(axis=0), total / finite.sum(axis=0).clip(min=1), math.inf)


def _edge_above(scores: Floats) -> Floats:
    return UPPER_EDGES[bin_of(scores)]
