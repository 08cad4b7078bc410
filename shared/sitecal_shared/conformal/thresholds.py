"""A site's thresholds, from its calibration patients who passed the gate."""

import math
from dataclasses import dataclass

import numpy as np

from sitecal_shared.arrays import Flags, Floats, Ints
from sitecal_shared.conformal import risk
from sitecal_shared.conformal.evidence import Evidence, Shortfall
from sitecal_shared.conformal.federation import Floors
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN, Scores
from sitecal_shared.conformal.ranks import fewest_patients, threshold
from sitecal_shared.conformal.strata import Strata, rare_classes, stratify
from sitecal_shared.study import Study


@dataclass(frozen=True)
class Sample:
    """The in-domain calibration patients who passed the gate."""

    rows: Ints  # among all the calibration patients
    scores: Floats  # of the true label
    labels: Ints
    level: Ints
    refused: int
    out_of_domain: int | None  # such patients who passed; None where risk control leaves them out


def sample_of(scores: Scores, by_label: Floats, passed: Flags, study: Study) -> Sample:
    in_domain = scores.labels != OUT_OF_DOMAIN
    rows = (passed & in_domain).nonzero()[0]
    labels = scores.labels[rows].astype(np.int64, copy=False)
    patients = int(np.count_nonzero(in_domain))
    controlled = bool(study.out_of_domain) and patients < len(scores)
    return Sample(
        rows=rows,
        scores=by_label[rows, labels],
        labels=labels,
        level=scores.level[rows].astype(np.int64, copy=False),
        refused=patients - len(rows),
        out_of_domain=int(np.count_nonzero(passed)) - len(rows) if controlled else None,
    )


def site_thresholds(
    sample: Sample, study: Study, floors: Floors, expected_counts: Ints | None
) -> tuple[list[list[float]], Evidence]:
    """levels × classes, and what stands behind them."""
    settings, classes = study.calibration, len(study.classes)
    pooled = rare_classes(study, len(sample.rows), expected_counts)
    strata = stratify(sample.scores, sample.labels, sample.level, study, pooled)
    fewest = fewest_patients(settings)
    shortfall: Shortfall | None
    borrowed: list[int] = []
    if len(sample.rows) < fewest:
        shortfall = "patients"
        table = [[quantile.value for quantile in floors.mixture]] * len(strata.table)
        borrowed = [label for label in range(classes) if table[0][label] < math.inf]
    else:
        common, shortfall = _common_threshold(sample, study)
        own = stratum_thresholds(sample, strata, study, floors)
        table = [[max(common, own[stratum]) for stratum in row] for row in strata.table.tolist()]
        if settings.guarantee == "auto" and shortfall is None:
            short = (label for label in range(classes) if strata.counts[label] < fewest)
            borrowed = [label for label in short if own[label] > -math.inf]
    return table, Evidence(
        shortfall=shortfall,
        counts=tuple(strata.counts),
        refused=sample.refused,
        out_of_domain=sample.out_of_domain,
        pooled=pooled,
        borrowed=tuple(borrowed),
        largest_cost=None if settings.miss_risk is None else risk.miss_costs(study).max(),
    )


def stratum_thresholds(sample: Sample, strata: Strata, study: Study, floors: Floors) -> list[float]:
    """What each stratum asks for itself; minus infinity where it asks for nothing."""
    settings = study.calibration
    if settings.guarantee == "overall":
        return [-math.inf] * len(strata.members)
    own = [threshold(sample.scores[rows], settings) for rows in strata.members]
    if settings.guarantee != "auto":
        return own
    return [
        next((value for value in (local, floor.value) if value < math.inf), -math.inf)
        for local, floor in zip(own, floors.floors, strict=True)
    ]


def _common_threshold(sample: Sample, study: Study) -> tuple[float, Shortfall | None]:
    """The least threshold of every class. Infinite where risk control is unattainable."""
    settings = study.calibration
    ascending = np.sort(sample.scores)
    common = -math.inf
    if settings.guarantee in ("auto", "overall"):
        common = threshold(ascending, settings)
    if sample.out_of_domain is not None:
        common = max(common, risk.domain_threshold(ascending, sample.out_of_domain, settings.alpha))
        if common == math.inf:
            return common, "out-of-domain"
    if settings.miss_risk is not None:
        costs = risk.miss_costs(study)
        limit = risk.miss_threshold(
            sample.scores, costs[sample.labels], risk=settings.miss_risk, bound=costs.max()
        )
        common = max(common, limit)
    return common, "miss-risk" if common == math.inf else None
