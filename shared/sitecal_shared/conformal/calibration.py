"""Calibrate a site, and decide its patients."""

import math
from functools import partial

import numpy as np

from sitecal_shared.arrays import Flags, Floats
from sitecal_shared.conformal.decisions import decide
from sitecal_shared.conformal.error_bound import ErrorTest
from sitecal_shared.conformal.evidence import Evidence
from sitecal_shared.conformal.federation import Floors, values_of
from sitecal_shared.conformal.gate import Gate, gate_in_force, passing
from sitecal_shared.conformal.guarantee import Guarantee
from sitecal_shared.conformal.items import Items
from sitecal_shared.conformal.left_out import gates_without, thresholds_without
from sitecal_shared.conformal.nonconformity import calibration_scores, label_scores
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN, Decisions, ItemScores, Scores
from sitecal_shared.conformal.risk import miss_costs
from sitecal_shared.conformal.strata import checked_levels, level_names, rare_classes, stratify
from sitecal_shared.conformal.thresholds import SHORTFALLS, Sample, sample_of, site_thresholds
from sitecal_shared.conformal.tuning import UNTUNED, Tuning
from sitecal_shared.conformal.wording import describe
from sitecal_shared.record import Record
from sitecal_shared.settings.calibration import CalibrationSettings
from sitecal_shared.study import Study


class Calibration(Record):
    """A threshold is one patient's score, so this never leaves its site."""

    classes: tuple[str, ...]
    levels: tuple[str, ...]  # empty unless the guarantee is by group
    settings: CalibrationSettings
    tuning: Tuning
    gate: Gate | None  # the one in force
    thresholds: tuple[tuple[float, ...], ...]  # levels × classes; one row unless by group
    evidence: Evidence

    @property
    def guarantee(self) -> Guarantee:
        """Worded on demand: repeated experiments calibrate far more often than anyone reads."""
        return describe(
            self.evidence,
            self.settings,
            self.classes,
            self.levels,
            gate="none" if self.gate is None else self.gate.source,
            deferral=self.tuning.deferral,
            references=self.tuning.references,
        )

    @property
    def least_confidence(self) -> float | None:
        """The probability that a label needs to be reported, under a bound on wrong reports."""
        return bound.least_confidence if (bound := self.evidence.error_bound) else None

    def predict(self, scores: Scores) -> Decisions:
        return self.decide(scores, self.sets(scores), passing(self.gate, scores.ood))

    def sets(self, scores: Scores) -> Flags:
        """By the thresholds alone."""
        thresholds = np.array(self.thresholds)
        if self.levels:
            thresholds = thresholds[checked_levels(scores.level, len(self.levels))]
        return np.asarray(label_scores(scores, self.settings, len(self.classes)) <= thresholds)

    def decide(self, scores: Scores, sets: Flags, passed: Flags) -> Decisions:
        return decide(
            scores,
            sets,
            passed=passed,
            guaranteed=self.evidence.shortfall is None,
            deferred=self.tuning.defers(scores, self.settings),
            least_confidence=self.least_confidence,
        )


def study_with(study: Study, **changes: object) -> Study:
    """The same study under other calibration settings."""
    return study.model_copy(update={"calibration": study.calibration.model_copy(update=changes)})


def conformalize(
    scores: Scores, study: Study, floors: Floors, tuning: Tuning = UNTUNED
) -> Calibration:
    """Calibrate on a site's calibration patients, in-domain or not, of whom there may be none."""
    floors.check(study)
    settings, by_label = study.calibration, calibration_scores(scores, study)
    gate = gate_in_force(scores, settings, tuning.gate)
    passed = passing(gate, scores.ood)
    if isinstance(scores, ItemScores):
        table, evidence = Items(scores, by_label, passed, study).thresholds(floors)
    else:
        table, evidence = _patient_thresholds(scores, by_label, passed, study, floors, tuning)
    return Calibration(
        classes=study.classes,
        levels=level_names(study),
        settings=settings,
        tuning=tuning,
        gate=gate,
        thresholds=tuple(map(tuple, table.tolist())),
        evidence=evidence,
    )


def _patient_thresholds(
    scores: Scores, by_label: Floats, passed: Flags, study: Study, floors: Floors, tuning: Tuning
) -> tuple[Floats, Evidence]:
    settings, sample = study.calibration, _sample(scores, by_label, passed, study)
    lent = partial(values_of, floors.floors), partial(values_of, floors.mixture)
    found = site_thresholds(sample, study, *lent, tuning.expected_counts)
    shortfall = SHORTFALLS[found.shortfalls[0]]
    pooled = rare_classes(study, len(sample.rows), tuning.expected_counts)
    counts = stratify(sample.labels, sample.level, study, pooled).counts
    test = ErrorTest.of(scores, settings, tuning.confidences)
    return found.table[0], Evidence(
        shortfall=shortfall,
        counts=tuple(counts),
        refused=int(np.count_nonzero(~passed & (scores.labels >= 0))),
        out_of_domain=int(sample.strangers[0]) if sample.controlled[0] else None,
        pooled=pooled,
        borrowed=floors.borrowed(counts, settings, shortfall),
        largest_cost=None if settings.miss_risk is None else miss_costs(study).max(),
        error_bound=test.bound(passed & ~tuning.defers(scores, settings)) if test else None,
    )


def _sample(scores: Scores, by_label: Floats, passed: Flags, study: Study) -> Sample:
    everyone = np.ones((1, len(scores)), dtype=np.bool_)
    return sample_of(scores, by_label, study, calibrates=everyone, passed=passed)


def leave_one_out(
    scores: Scores,
    study: Study,
    floors: Floors,
    tuning: Tuning = UNTUNED,
    *,
    contributed: bool | Flags = True,
) -> Decisions:
    """Decide each calibration patient as `conformalize` on the others would, without `max_error`.

    The patient's count is also taken out of the histograms behind `floors`, unless the site
    never `contributed` to them or has items, whose floors stay as they are.
    """
    floors.check(study)
    settings, by_label = study.calibration, calibration_scores(scores, study)
    passed = passing(gate_in_force(scores, settings, tuning.gate), scores.ood)
    counted, deferred = passed & contributed, tuning.defers(scores, settings)
    if isinstance(scores, ItemScores):
        table, holds = Items(scores, by_label, passed, study).thresholds_without(floors)
        sets = by_label <= table
        return decide(scores, sets, passed=passed, guaranteed=holds, deferred=deferred)
    thresholds = np.full(by_label.shape, -math.inf)
    guaranteed = np.zeros(len(scores), dtype=np.bool_)

    for others_gate, chosen in gates_without(scores, settings, tuning.gate).items():
        passes = passing(others_gate, scores.ood)
        passed[chosen] = passes[chosen]
        sample = _sample(scores, by_label, passes, study)
        table, guaranteed[chosen] = thresholds_without(
            sample, study, floors, tuning.expected_counts, counted[sample.rows]
        )
        wanted = chosen[sample.rows]
        thresholds[sample.rows[wanted]] = table[wanted]

    # Out-of-domain patients who pass are only counted, so any one stands for them all.
    strangers = np.flatnonzero(passed & (scores.labels == OUT_OF_DOMAIN))
    if len(strangers):
        others = scores.take(np.arange(len(scores)) != strangers[0])
        calibration = conformalize(others, study, floors, tuning)
        table = np.array(calibration.thresholds)
        thresholds[strangers] = table[checked_levels(scores.level[strangers], len(table))]
        guaranteed[strangers] = calibration.evidence.shortfall is None
    return decide(
        scores, by_label <= thresholds, passed=passed, guaranteed=guaranteed, deferred=deferred
    )


def shared_threshold_decisions(
    scores: Scores,
    study: Study,
    floors: Floors,
    tuning: Tuning = UNTUNED,
    *,
    passed: Flags,
    least_confidence: float | None = None,
) -> Decisions:
    """What one threshold for the whole federation would decide. For comparison only.

    The site's gate, deferral and bound on wrong reports apply, as under its own thresholds.
    """
    floors.check(study)
    return decide(
        scores,
        label_scores(scores, study.calibration, len(study.classes)) <= floors.pooled,
        passed=passed,
        guaranteed=True,
        deferred=tuning.defers(scores, study.calibration),
        least_confidence=least_confidence,
    )
