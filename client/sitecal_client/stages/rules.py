"""A site's decisions under the study's rule, and under the rules that reports compare it with."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sitecal_shared.arrays import Flags
from sitecal_shared.conformal.calibration import (
    Calibration,
    conformalize,
    shared_threshold_decisions,
    study_with,
)
from sitecal_shared.conformal.federation import Floors
from sitecal_shared.conformal.own_patients import decide_own
from sitecal_shared.conformal.patients import Decisions, ItemScores, Scores
from sitecal_shared.conformal.tuning import UNTUNED, Tuning
from sitecal_shared.metrics.rules import RuleOutcome, compare_rule
from sitecal_shared.study import Study


@dataclass(frozen=True)
class CalibrationData:
    scores: Scores  # every patient that neither trained nor tuned
    calibrates: Flags
    contributed: bool | Flags  # whether they are in the federation's histograms
    floors: Mapping[float, Floors]
    tuning: Tuning = UNTUNED

    def decide(self, study: Study) -> tuple[Calibration, Decisions]:
        """A calibration patient's set comes from the thresholds of the others."""
        given = self.scores.take(self.calibrates), study, self.floors[study.calibration.alpha]
        calibration = conformalize(*given, self.tuning)
        own = decide_own(calibration, *given, contributed=self.contributed)
        return calibration, calibration.predict(self.scores).replacing(self.calibrates, own)


def compare_rules(
    data: CalibrationData, study: Study, populations: Sequence[Flags]
) -> list[tuple[RuleOutcome, ...]]:
    """For each population, every rule's outcome. None of them is chosen on these figures."""
    rules, scores = list(_rules(data, study)), data.scores
    # As in the tables, one item stands for each patient.
    chosen = [
        scores.one_each(rows) if isinstance(scores, ItemScores) else np.flatnonzero(rows)
        for rows in populations
    ]
    return [
        tuple(
            compare_rule(name, alpha, scores.take(rows), decisions.take(rows), study)
            for name, alpha, decisions in rules
            if len(rows)
        )
        for rows in chosen
    ]


def _rules(data: CalibrationData, study: Study) -> Iterator[tuple[str, float, Decisions]]:
    own = study.calibration

    def under(**changes: object) -> Decisions:
        return data.decide(study_with(study, **changes))[1]

    calibration, decisions = data.decide(study)
    yield own.guarantee, own.alpha, decisions
    for mode in ("auto", "overall", "class"):
        if mode != own.guarantee:
            yield mode, own.alpha, under(guarantee=mode, group=None)
    floors = data.floors[own.alpha]
    shared = shared_threshold_decisions(
        data.scores,
        study,
        floors,
        data.tuning,
        passed=decisions.passed,
        least_confidence=calibration.least_confidence,
    )
    yield "shared", own.alpha, shared
    for alpha in own.alphas[1:]:
        yield own.guarantee, alpha, under(alpha=alpha)
