"""Thresholds that hospitals could share, for many splits at once. Only simulations have them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from sitecal_shared.arrays import Flags, Floats, Ints
from sitecal_shared.conformal.grid import UPPER_EDGES, bin_of
from sitecal_shared.conformal.ranks import thresholds_among
from sitecal_shared.conformal.thresholds import Sample
from sitecal_shared.study import Study

# pooled: one threshold over everyone's scores. averaged: the mean of the sites' own overall
# thresholds. shared: one threshold from the summed histograms. federation: one for each class from
# those, as a site without labels gets.
SharedRule = Literal["pooled", "averaged", "shared", "federation"]


@dataclass(frozen=True)
class SharedThresholds:
    """Each is splits × classes."""

    samples: Sequence[Sample]
    study: Study
    scores: Floats  # every hospital's, in rising order
    labels: Ints
    members: Flags  # one row, where it is the same in every split
    splits: int

    def of(self, rule: str) -> Floats:
        if rule == "federation":
            return self._mixture
        if rule == "pooled":
            settings = self.study.calibration
            single = thresholds_among(self.scores, self.members, settings.alpha, settings.pac_delta)
        else:
            single = self._averaged() if rule == "averaged" else self._edges(True, self._sites)
        return self._for_each_split(single[:, None])

    @cached_property
    def floors(self) -> Floats:
        return self._by_class(unseen=1)

    @cached_property
    def _mixture(self) -> Floats:
        return self._by_class(unseen=self._sites)

    @cached_property
    def _sites(self) -> Ints:
        with_patients = sum(sample.patients > 0 for sample in self.samples)
        return np.asarray(np.maximum(with_patients, 1))

    def _by_class(self, *, unseen: Ints | int) -> Floats:
        labels = range(len(self.study.classes))
        edges = [self._edges(self.labels == label, unseen) for label in labels]
        return self._for_each_split(np.column_stack(edges))

    def _for_each_split(self, thresholds: Floats) -> Floats:
        return np.broadcast_to(thresholds, (self.splits, len(self.study.classes)))

    def _edges(self, among: Flags | bool, unseen: Ints | int) -> Floats:
        """What `federation_floors` would read from the histograms, without building them."""
        rows = np.flatnonzero(np.broadcast_to(among, len(self.scores)))
        scores, members, alpha = (
            self.scores[rows],
            self.members[:, rows],
            self.study.calibration.alpha,
        )
        return UPPER_EDGES[bin_of(thresholds_among(scores, members, alpha, unseen=unseen - 1))]

    def _averaged(self) -> Floats:
        """Over the sites that have a finite threshold."""
        settings = self.study.calibration
        own = np.empty((len(self.samples), len(self.members)))
        for row, sample in zip(own, self.samples, strict=True):
            row[:] = thresholds_among(
                sample.scores, sample.members, settings.alpha, settings.pac_delta
            )
        finite = own < math.inf
        total = own.sum(axis=0, where=finite)
        return np.where(finite.any(axis=0), total / finite.sum(axis=0).clip(min=1), math.inf)


def shared_thresholds(samples: Sequence[Sample], study: Study, *, splits: int) -> SharedThresholds:
    """From the hospitals that contribute, of which there may be none."""
    scores = np.concatenate([np.empty(0), *(sample.scores for sample in samples)])
    labels = np.concatenate([np.empty(0, np.int64), *(sample.labels for sample in samples)])
    rows = max((len(sample.members) for sample in samples), default=1)
    parts = (np.broadcast_to(sample.members, (rows, len(sample.rows))) for sample in samples)
    members = np.vstack([np.empty((0, rows), np.bool_), *(part.T for part in parts)]).T
    order = np.argsort(scores)
    return SharedThresholds(samples, study, scores[order], labels[order], members[:, order], splits)
