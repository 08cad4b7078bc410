"""Each calibration patient's thresholds as the other patients would set them, without a loop."""

import math

import numpy as np

from sitecal_shared.arrays import Flags, Floats
from sitecal_shared.conformal import risk
from sitecal_shared.conformal.federation import Floors, Quantile, values_of
from sitecal_shared.conformal.gate import Gate, small_site_gate
from sitecal_shared.conformal.patients import Scores
from sitecal_shared.conformal.ranks import fewest_patients, threshold_without
from sitecal_shared.conformal.strata import checked_levels, rare_classes, stratify
from sitecal_shared.conformal.thresholds import Sample, stratum_thresholds, with_floors
from sitecal_shared.settings.calibration import CalibrationSettings
from sitecal_shared.study import Study


def gates_without(
    scores: Scores, settings: CalibrationSettings, gate: Gate | None
) -> dict[Gate | None, Flags]:
    """The in-domain patients, grouped by a gate that decides them as the others' gate would."""
    in_domain = scores.labels >= 0
    if gate is not None or not settings.gate:
        return {gate if settings.gate else None: in_domain}
    rows = np.flatnonzero(in_domain)
    rows = rows[np.argsort(scores.ood[rows])]
    # Whoever passes leaves the same cut-off behind. Only without the nearest or the farthest
    # patient can the others' distances be all equal, which means no gate.
    groups: dict[Gate | None, Flags] = {}
    for alike in (rows[:1], rows[1:-1], rows[-1:]):
        if len(alike):
            others = small_site_gate(scores.ood[rows[rows != alike[0]]], settings)
            groups.setdefault(others, np.zeros(len(scores), dtype=np.bool_))[alike] = True
    return groups


def thresholds_without(
    sample: Sample, study: Study, floors: Floors, expected_counts: tuple[int, ...], counted: Flags
) -> tuple[Floats, bool]:
    """patients × classes, and whether one patient fewer still gives a guarantee.

    `counted` marks the patients whose scores are in the federation's histograms.
    """
    settings, patients = study.calibration, len(sample.rows)
    if patients - 1 < fewest_patients(settings):
        table = np.tile(values_of(floors.mixture), (patients, 1))
        for label, quantile in enumerate(floors.mixture):
            rows = np.flatnonzero(sample.labels == label)
            table[rows, label] = _federation_without(quantile, sample.scores[rows], counted[rows])
        return table, False

    pooled = rare_classes(study, patients - 1, expected_counts)
    strata = stratify(sample.labels, sample.level, study, pooled)
    untouched = stratum_thresholds(sample, study, pooled, lambda: values_of(floors.floors))[0]
    table = untouched[checked_levels(sample.level, len(untouched))]
    for stratum, rows in enumerate(strata.members):
        if settings.guarantee == "overall" or not len(rows):
            continue
        ascending = sample.scores[rows]
        own = threshold_without(ascending, settings, ascending)
        if settings.guarantee == "auto" and own[0] == math.inf:
            floor = _federation_without(floors.floors[stratum], ascending, counted[rows])
            own = with_floors(own, floor)
        labels = pooled if stratum in pooled else (stratum % len(study.classes),)
        table[rows[:, None], np.array(labels)] = own[:, None]
    common = _common_without(sample, study)
    return np.maximum(table, common[:, None], out=table), bool(common[0] < math.inf)


def _federation_without(quantile: Quantile, scores: Floats, counted: Flags) -> Floats:
    return np.where(counted, quantile.without(scores), quantile.value)


def _common_without(sample: Sample, study: Study) -> Floats:
    settings, scores = study.calibration, sample.scores
    limits = [np.full(len(scores), -math.inf)]
    if settings.guarantee in ("auto", "overall"):
        limits.append(threshold_without(scores, settings, scores))
    if sample.controlled[0]:
        limits.append(
            risk.domain_threshold_without(scores, int(sample.strangers[0]), settings.alpha, scores)
        )
    if settings.miss_risk is not None:
        costs = risk.miss_costs(study)
        limits.append(
            risk.miss_threshold_without(
                scores, costs[sample.labels], risk=settings.miss_risk, bound=costs.max()
            )
        )
    return np.asarray(np.max(limits, axis=0))
