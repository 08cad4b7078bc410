"""A site's decisions under the study's rule, and under the rules that reports compare it with."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from sitecal_client.release.predictions import without_guarantee
from sitecal_shared.arrays import Flags, Ints
from sitecal_shared.conformal.calibration import (
    Calibration,
    conformalize,
    leave_one_out,
    shared_threshold_decisions,
)
from sitecal_shared.conformal.federation import Floors
from sitecal_shared.conformal.gate import Gate
from sitecal_shared.conformal.patients import Decisions, Scores
from sitecal_shared.metrics.rules import RuleOutcome, compare_rule
from sitecal_shared.study import Study


@dataclass(frozen=True)
class CalibrationData:
    scores: Scores  # every patient that neither trained nor tuned
    calibrates: Flags
    contributed: bool | Flags  # whether they are in the federation's histograms
    floors: Mapping[float, Floors]
    gate: Gate | None
    expected_counts: Ints

    def decide(self, study: Study) -> tuple[Calibration, Decisions]:
        """A calibration patient's set comes from the thresholds of the others."""
        given = self.scores.take(self.calibrates), study, self.floors[study.calibration.alpha]
        calibration = conformalize(*given, gate=self.gate, expected_counts=self.expected_counts)
        decisions = calibration.predict(self.scores)
        left_out = leave_one_out(
            *given,
            gate=self.gate,
            expected_counts=self.expected_counts,
            contributed=self.contributed,
        )
        if not calibration.guarantee.holds:
            # Without one out-of-domain patient the rest might have one, but the site has none.
            left_out = without_guarantee(left_out, left_out.passed)
        return calibration, decisions.replacing(self.calibrates, left_out)


def compare_rules(
    data: CalibrationData, study: Study, populations: Sequence[Flags]
) -> list[tuple[RuleOutcome, ...]]:
    """For each population, every rule's outcome. None of them is chosen on these figures."""
    rules = list(_rules(data, study))
    return [
        tuple(
            compare_rule(name, alpha, data.scores.take(rows), decisions.take(rows), study)
            for name, alpha, decisions in rules
            if rows.any()
        )
        for rows in populations
    ]


def _rules(data: CalibrationData, study: Study) -> Iterator[tuple[str, float, Decisions]]:
    own = study.calibration

    def under(**changes: object) -> Decisions:
        changed = study.model_copy(update={"calibration": own.model_copy(update=changes)})
        return data.decide(changed)[1]

    decisions = under()
    yield own.guarantee, own.alpha, decisions
    for mode in ("auto", "overall", "class"):
        if mode != own.guarantee:
            yield mode, own.alpha, under(guarantee=mode, group=None)
    floors = data.floors[own.alpha]
    shared = shared_threshold_decisions(data.scores, study, floors, passed=decisions.passed)
    yield "shared", own.alpha, shared
    for alpha in own.alphas[1:]:
        yield own.guarantee, alpha, under(alpha=alpha)
