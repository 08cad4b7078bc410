"""Many calibration/test splits of every hospital's held-out patients, from stored scores.

A site's own rule decides each split as `conformalize` would, by the same functions. The rules that
share a threshold are for comparison, and need all the hospitals' scores in one place.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Self, get_args

import numpy as np

from sitecal_shared.arrays import Flags, Floats
from sitecal_shared.conformal.calibration import study_with
from sitecal_shared.conformal.error_bound import ErrorTest
from sitecal_shared.conformal.gate import passing_by_split
from sitecal_shared.conformal.nonconformity import calibration_scores
from sitecal_shared.conformal.patients import ItemScores, Scores
from sitecal_shared.conformal.sharing import SharedRule, shared_thresholds
from sitecal_shared.conformal.tallies import Tally, tally
from sitecal_shared.conformal.thresholds import Sample, sample_of, site_thresholds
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
    for alpha in dict.fromkeys(alphas or study.calibration.alphas):
        at_alpha = study_with(study, alpha=alpha)
        for start in range(0, len(calibrates[0]), step):
            sites = [
                _Site.of(hospital, table, chosen[start : start + step], at_alpha)
                for hospital, table, chosen in zip(hospitals, by_label, calibrates, strict=True)
            ]
            for rule, new in _tallies(sites, at_alpha, rules):
                old = tallies.get((rule, alpha))
                tallies[rule, alpha] = list(map(Tally.followed_by, old, new)) if old else new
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
    sites: Sequence["_Site"], study: Study, rules: Sequence[Rule]
) -> Iterator[tuple[Rule, list[Tally]]]:
    samples = [site.sample for site in sites if site.hospital.contributes]
    shared = shared_thresholds(samples, study, splits=len(sites[0].calibrates))
    for rule in dict.fromkeys(rules):
        if rule in get_args(SharedRule):
            yield rule, [site.under_shared(shared.of(rule), study) for site in sites]
            continue
        if rule == "group" and study.calibration.group is None:
            raise SitecalError('the rule "group" needs a group; set calibration.group')
        own = study if rule == "group" else study_with(study, guarantee=rule, group=None)
        yield rule, [site.under_own(shared.floors, shared.of("federation"), own) for site in sites]


@dataclass(frozen=True)
class _Site:
    hospital: Hospital
    by_label: Floats
    calibrates: Flags
    passed: Flags
    sample: Sample

    @classmethod
    def of(cls, hospital: Hospital, by_label: Floats, calibrates: Flags, study: Study) -> Self:
        # Where everyone calibrates, one split stands for all, and only lends its scores.
        calibrates = np.asfortranarray(calibrates)  # as the tallies are laid out
        scores, distinct = hospital.scores, calibrates[:1] if calibrates.all() else calibrates
        passed = passing_by_split(scores, distinct, study.calibration, hospital.tuning.gate)
        sample = sample_of(scores, by_label, study, calibrates=distinct, passed=passed)
        return cls(hospital, by_label, calibrates, passed, sample)

    def under_own(self, floors: Floats, mixture: Floats, study: Study) -> Tally:
        if self.calibrates.all():
            return Tally.untested(*self.calibrates.shape)
        tuning = self.hospital.tuning
        found = site_thresholds(self.sample, study, floors, mixture, tuning.expected_counts)
        return self._tally(found.table, found.shortfalls == 0, study)

    def under_shared(self, thresholds: Floats, study: Study) -> Tally:
        if self.calibrates.all():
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
            tested=~self.calibrates,
            passed=self.passed,
            holds=holds,
            deferred=deferred,
            least_confidence=least,
        )
