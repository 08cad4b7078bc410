"""What a rule for making sets would do with one site's patients. It stays at that site."""

import numpy as np

from sitecal_shared.conformal.patients import OUT_OF_DOMAIN, Decisions, Reason, Scores
from sitecal_shared.metrics.detail import Detail
from sitecal_shared.metrics.evaluation import mean_set_size
from sitecal_shared.metrics.rates import MIN_PATIENTS, Estimate, Rate, exact_rate
from sitecal_shared.metrics.tables import count_cells, is_covered
from sitecal_shared.record import Record
from sitecal_shared.study import Study


class RuleOutcome(Record):
    name: str
    alpha: float
    # The site has too few patients for this rule: all are referred, and the sets promise nothing.
    no_guarantee: bool
    coverage: Rate | None
    worst_class: str | None  # None under 11 patients, where a ranking would be noise
    worst_class_coverage: Rate | None
    referred: Rate | None
    set_size: Estimate | None
    reported_error: Rate | None


def compare_rule(
    name: str, alpha: float, scores: Scores, decisions: Decisions, study: Study
) -> RuleOutcome:
    classes = len(study.classes)
    covered, passed, reported = is_covered(scores, decisions), decisions.passed, decisions.reported
    counted = passed & (scores.labels != OUT_OF_DOMAIN)
    by_class = count_cells((classes, 2), scores.labels[counted], covered[counted])
    hits, totals = by_class[:, 1], by_class.sum(axis=1)
    worst = None
    if totals.sum() >= MIN_PATIENTS:
        worst = min(np.flatnonzero(totals), key=lambda y: (hits[y] / totals[y], -totals[y]))
    sizes = count_cells((classes + 1,), decisions.sets[passed].sum(axis=1))
    return RuleOutcome(
        name=name,
        alpha=alpha,
        no_guarantee=set(decisions.reasons[passed].tolist()) == {Reason.NO_GUARANTEE},
        coverage=exact_rate(int(covered.sum()), int(passed.sum())),
        worst_class=None if worst is None else study.classes[worst],
        worst_class_coverage=None if worst is None else exact_rate(hits[worst], totals[worst]),
        referred=exact_rate(int(np.sum(~reported)), len(scores)),
        set_size=mean_set_size(sizes, Detail(exact=True)),
        reported_error=exact_rate(int(np.sum(reported & ~covered)), int(reported.sum())),
    )
