"""Many calibration/test splits of every hospital's held-out patients, from stored scores.

A site's own rule decides each split as `conformalize` would, by the same functions. The rules that
share a threshold are for comparison, and need all the hospitals' scores in one place.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Literal, get_args

import numpy as np

from sitecal_shared.arrays import Flags, Floats
from sitecal_shared.conformal.calibration import study_with
from sitecal_shared.conformal.error_bound import ErrorTest
from sitecal_shared.conformal.gate import passing, ranked_distances, small_site_cutoffs
from sitecal_shared.conformal.nonconformity import calibration_scores
from sitecal_shared.conformal.patients import ItemScores, Scores
from sitecal_shared.conformal.ranking import Ranking
from sitecal_shared.conformal.sharing import SharedRule, SharedThresholds
from sitecal_shared.conformal.tallies import Tally, tally
from sitecal_shared.conformal.thresholds import Lent, Sample, sample_of, site_thresholds
from sitecal_shared.conformal.tuning import UNTUNED, Tuning
from sitecal_shared.errors import SitecalError
from sitecal_shared.study import Study

OwnRule = Literal["auto", "overall", "class", "group"]
Rule = OwnRule | SharedRule

# Splits × patients held at once.
_CELLS_AT_ONCE = 2**21


@dataclass(frozen=True)
class Hospital:
    scores: Scores  # of its labelled patients who neither trained nor tuned
    tuning: Tuning = UNTUNED
    test_only: Flags | None = None  # those whom a supplied split marks as test patients
    contributes: bool = True  # to the thresholds that hospitals share; false for a new hospital


def draw_splits(
    hospital: Hospital, size: float | int, splits: int, rng: np.random.Generator
) -> Flags:
    """splits × patients: who calibrates. All the others are tested.

    `size` is a number of patients, or as a float the share of those who may calibrate.
    """
    if size < 0 or (isinstance(size, float) and not size <= 1) or splits < 1:
        raise SitecalError(
            f"cannot draw {splits} splits that calibrate on {size}; ask for at least one split, "
            "and a whole number of patients or a share from 0 to 1"
        )
    calibrates = np.zeros((splits, len(hospital.scores)), dtype=np.bool_)
    free = np.arange(len(hospital.scores))
    if hospital.test_only is not None:
        free = free[~hospital.test_only]
    chosen = np.arange(len(free)) < (round(size * len(free)) if isinstance(size, float) else size)
    calibrates[:, free] = rng.permuted(np.tile(chosen, (splits, 1)), axis=1)
    return calibrates


def resample(
    hospitals: Sequence[Hospital],
    calibrates: Sequence[Flags],
    study: Study,
    alphas: Sequence[float] | None = None,
    rules: Sequence[Rule] | None = None,
) -> dict[tuple[Rule, float], list[Tally]]:
    """For each rule and α, the hospitals' tallies. By default, the study's own and every shared."""
    _check(hospitals, calibrates)
    rules = rules or (study.calibration.guarantee, *get_args(SharedRule))
    by_label = [calibration_scores(hospital.scores, study) for hospital in hospitals]
    step = max(_CELLS_AT_ONCE // max(sum(map(len, by_label)), 1), 1)
    tallies: dict[tuple[Rule, float], list[Tally]] = {}
    for start in range(0, len(calibrates[0]), step):
        sites = [
            _Site(hospital, table, chosen[start : start + step])
            for hospital, table, chosen in zip(hospitals, by_label, calibrates, strict=True)
        ]
        for key, new in _tallies(sites, study, alphas or study.calibration.alphas, rules):
            old = tallies.get(key)
            tallies[key] = list(map(Tally.followed_by, old, new)) if old else new
    return tallies


def _check(hospitals: Sequence[Hospital], calibrates: Sequence[Flags]) -> None:
    splits = len(calibrates[0]) if calibrates else 0
    shapes = [(splits, len(hospital.scores)) for hospital in hospitals]
    if not splits or [chosen.shape for chosen in calibrates] != shapes:
        raise SitecalError("give each hospital the same number of splits, one column a patient")
    for hospital, chosen in zip(hospitals, calibrates, strict=True):
        if isinstance(hospital.scores, ItemScores):
            raise SitecalError("these splits are of patients; give one item each, by one_each()")
        if hospital.test_only is not None and chosen[:, hospital.test_only].any():
            raise SitecalError("a split calibrates on a test patient; draw it with draw_splits")


def _tallies(
    sites: Sequence["_Site"], study: Study, alphas: Sequence[float], rules: Sequence[Rule]
) -> Iterator[tuple[tuple[Rule, float], list[Tally]]]:
    if "group" in rules and study.calibration.group is None:
        raise SitecalError('the rule "group" needs a group; set calibration.group')
    for alpha in dict.fromkeys(alphas):
        at_alpha = study_with(study, alpha=alpha)
        settings = at_alpha.calibration
        if sum(site.set_gate(at_alpha) for site in sites):
            samples = [site.sample for site in sites if site.hospital.contributes]
            shared = SharedThresholds(samples, len(study.classes), len(sites[0].calibrates))
        floors = cache(partial(shared.floors, settings))
        mixture = cache(partial(shared.of, "federation", settings))
        for rule in dict.fromkeys(rules):
            if rule in get_args(SharedRule):
                thresholds = shared.of(rule, settings)
                yield (rule, alpha), [site.under_shared(thresholds, study) for site in sites]
                continue
            own = at_alpha if rule == "group" else study_with(at_alpha, guarantee=rule, group=None)
            yield (rule, alpha), [site.under_own(floors, mixture, own) for site in sites]


class _Site:
    passed: Flags
    sample: Sample

    def __init__(self, hospital: Hospital, by_label: Floats, calibrates: Flags) -> None:
        self.hospital, self.by_label = hospital, by_label
        self.calibrates = np.asfortranarray(calibrates)  # as the tallies are laid out
        # Where everyone calibrates, one split stands for all, and only lends its scores.
        self._lends = bool(calibrates.all())
        self._distinct = self.calibrates[:1] if self._lends else self.calibrates
        self._cutoffs = np.empty(0)

    def set_gate(self, study: Study) -> bool:
        """Whether the sample changed. α moves the gate only at a site with few patients."""
        scores, gate = self.hospital.scores, self.hospital.tuning.gate
        drawn = study.calibration.gate and gate is None
        cutoffs = small_site_cutoffs(self._distances, study.calibration) if drawn else np.zeros(1)
        if np.array_equal(cutoffs, self._cutoffs):
            return False
        self._cutoffs = cutoffs
        if drawn:
            self.passed = (scores.ood[:, None] < cutoffs).T
        else:
            self.passed = passing(gate if study.calibration.gate else None, scores.ood)
        self.sample = sample_of(
            scores, self.by_label, study, calibrates=self._distinct, passed=self.passed
        )
        return True

    @cached_property
    def _distances(self) -> Ranking:
        scores = self.hospital.scores
        return ranked_distances(scores.ood, self._distinct & (scores.labels >= 0))

    def under_own(self, floors: Lent, mixture: Lent, study: Study) -> Tally:
        if self._lends:
            return Tally.untested(*self.calibrates.shape)
        tuning = self.hospital.tuning
        found = site_thresholds(self.sample, study, floors, mixture, tuning.expected_counts)
        return self._tally(found.table, found.shortfalls == 0, study)

    def under_shared(self, thresholds: Floats, study: Study) -> Tally:
        if self._lends:
            return Tally.untested(*self.calibrates.shape)
        return self._tally(thresholds[:, None], np.ones(len(thresholds), np.bool_), study)

    def _tally(self, table: Floats, holds: Flags, study: Study) -> Tally:
        scores, tuning, least = self.hospital.scores, self.hospital.tuning, None
        deferred = tuning.defers(scores, study.calibration)
        if test := ErrorTest.of(scores, study.calibration, tuning.confidences):
            eligible = self.calibrates & self.passed & ~deferred
            least = test.least_confidences(eligible, self.calibrates.sum(axis=1))[:, None]
        return tally(
            scores,
            self.by_label,
            table,
            calibrates=self.calibrates,
            passed=self.passed,
            holds=holds,
            deferred=deferred,
            least_confidence=least,
        )
