"""Calibrate a site, and decide its patients."""

import numpy as np

from sitecal_shared.arrays import Flags, Ints
from sitecal_shared.conformal.decisions import decide
from sitecal_shared.conformal.evidence import Evidence
from sitecal_shared.conformal.federation import Floors
from sitecal_shared.conformal.gate import Gate, gate_in_force, passing
from sitecal_shared.conformal.guarantee import Guarantee
from sitecal_shared.conformal.left_out import gates_without, thresholds_without
from sitecal_shared.conformal.nonconformity import calibration_scores, label_scores
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN, Decisions, Scores
from sitecal_shared.conformal.strata import checked_levels, level_names
from sitecal_shared.conformal.thresholds import sample_of, site_thresholds
from sitecal_shared.conformal.wording import describe
from sitecal_shared.record import Record
from sitecal_shared.settings.calibration import CalibrationSettings
from sitecal_shared.study import Study


class Calibration(Record):
    """A threshold is one patient's score, so this never leaves its site."""

    classes: tuple[str, ...]
    levels: tuple[str, ...]  # empty unless the guarantee is by group
    settings: CalibrationSettings
    gate: Gate | None
    thresholds: tuple[tuple[float, ...], ...]  # levels × classes; one row unless by group
    evidence: Evidence

    @property
    def guarantee(self) -> Guarantee:
        """Worded on demand: repeated experiments calibrate far more often than anyone reads."""
        source = "none" if self.gate is None else self.gate.source
        return describe(self.evidence, self.settings, self.classes, self.levels, gate=source)

    def predict(self, scores: Scores) -> Decisions:
        by_label = label_scores(scores, self.settings.score, len(self.classes))
        thresholds = np.array(self.thresholds)
        if self.levels:
            thresholds = thresholds[checked_levels(scores.level, len(self.levels))]
        passed = passing(self.gate, scores.ood)
        return decide(by_label <= thresholds, passed, guaranteed=self.evidence.shortfall is None)


def conformalize(
    scores: Scores,
    study: Study,
    floors: Floors,
    *,
    gate: Gate | None = None,
    expected_counts: Ints | None = None,
) -> Calibration:
    """Calibrate on a site's calibration patients, in-domain or not, of whom there may be none.

    Without a `gate` from tuning patients, the calibration patients set one. `expected_counts`
    are the site's training and tuning patients by class; without them no classes are pooled.
    """
    floors.check(study)
    by_label = calibration_scores(scores, study)
    gate = gate_in_force(scores, study.calibration, gate)
    sample = sample_of(scores, by_label, passing(gate, scores.ood), study)
    thresholds, evidence = site_thresholds(sample, study, floors, expected_counts)
    return Calibration(
        classes=study.classes,
        levels=level_names(study),
        settings=study.calibration,
        gate=gate,
        thresholds=tuple(map(tuple, thresholds)),
        evidence=evidence,
    )


def leave_one_out(
    scores: Scores,
    study: Study,
    floors: Floors,
    *,
    gate: Gate | None = None,
    expected_counts: Ints | None = None,
    contributed: bool | Flags = True,
) -> Decisions:
    """Decide each calibration patient as `conformalize` on the others would.

    The patient's count is also taken out of the histograms behind `floors`, unless the site
    never `contributed` to them.
    """
    floors.check(study)
    by_label = calibration_scores(scores, study)
    passed = passing(gate_in_force(scores, study.calibration, gate), scores.ood)
    counted = passed & contributed
    sets = np.zeros(by_label.shape, dtype=np.bool_)
    guaranteed = np.zeros(len(scores), dtype=np.bool_)

    for others_gate, chosen in gates_without(scores, study.calibration, gate).items():
        passes = passing(others_gate, scores.ood)
        passed[chosen] = passes[chosen]
        sample = sample_of(scores, by_label, passes, study)
        thresholds, guaranteed[chosen] = thresholds_without(
            sample, study, floors, expected_counts, counted[sample.rows]
        )
        wanted = chosen[sample.rows]
        sets[sample.rows[wanted]] = (by_label[sample.rows] <= thresholds)[wanted]

    # Out-of-domain patients who pass are only counted, so any one stands for them all.
    strangers = np.flatnonzero(passed & (scores.labels == OUT_OF_DOMAIN))
    if len(strangers):
        others = scores.take(np.arange(len(scores)) != strangers[0])
        calibration = conformalize(
            others, study, floors, gate=gate, expected_counts=expected_counts
        )
        sets[strangers] = calibration.predict(scores.take(strangers)).sets
        guaranteed[strangers] = calibration.evidence.shortfall is None
    return decide(sets, passed, guaranteed=guaranteed)


def shared_threshold_decisions(
    scores: Scores, study: Study, floors: Floors, *, passed: Flags
) -> Decisions:
    """What one threshold for the whole federation would decide. For comparison only."""
    floors.check(study)
    by_label = label_scores(scores, study.calibration.score, len(study.classes))
    return decide(by_label <= floors.pooled, passed, guaranteed=True)
