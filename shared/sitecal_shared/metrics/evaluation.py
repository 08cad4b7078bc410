"""Every figure for one population, from its tables: one site's, or the sum over sites."""

from typing import get_args

import numpy as np

from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.conformal.patients import Reason
from sitecal_shared.metrics.detail import Detail, Row
from sitecal_shared.metrics.discrimination import (
    CURVE_FROM,
    ConfusionCell,
    Roc,
    balanced_accuracy,
    confusion_cells,
    roc_curves,
)
from sitecal_shared.metrics.fairness import Gap, Measure, assess_gap
from sitecal_shared.metrics.masks import MaskEvaluation, evaluate_masks
from sitecal_shared.metrics.means import mean_interval
from sitecal_shared.metrics.rates import MIN_PATIENTS, Estimate, Rate, SizeBand, size_band
from sitecal_shared.metrics.reliability import ReliabilityBin, calibration_error, reliability_bins
from sitecal_shared.metrics.tables import Tables, group_table
from sitecal_shared.record import Record
from sitecal_shared.study import Study

OUT_OF_DOMAIN_ROW = "(out of domain)"

# The patients that each figure rests on, to say why it is missing.
_RESTS_ON = {
    "labelled patients": ("referred", "reasons"),
    "patients of the study's classes": ("accuracy", "reliability", "ece", "in_domain_refused"),
    "patients in any one cell": ("confusion",),
    "patients passed the gate under a guarantee": (
        "coverage",
        "coverage_by_class",
        "set_size",
        "set_sizes",
    ),
    "patients passed the gate without a guarantee": ("unguaranteed_coverage",),
    "patients had a label reported": ("reported_error", "reported_error_by_label"),
    "patients are labelled out-of-domain": ("out_of_domain_refused",),
}


class GroupEvaluation(Record):
    name: str
    coverage: tuple[Row, ...]
    gaps: tuple[Gap, ...]


class Evaluation(Record):
    """A figure that is None or empty has its reason in `withheld`."""

    exact: bool
    patients: int | None
    size: SizeBand
    # In-domain patients, by their most probable class, whatever the gate said.
    accuracy: Rate | None = None
    balanced_accuracy: Estimate | None = None  # over the classes in `roc`, as is `auroc`
    auroc: float | None = None
    roc: tuple[Roc, ...] = ()
    confusion: tuple[ConfusionCell, ...] = ()
    reliability: tuple[ReliabilityBin, ...] = ()
    ece: float | None = None
    # Patients who passed the gate, under a guarantee.
    coverage: Rate | None = None
    coverage_by_class: tuple[Row, ...] = ()
    set_size: Estimate | None = None
    set_sizes: tuple[Row, ...] = ()
    # Patients who passed the gate, without one.
    unguaranteed_coverage: Rate | None = None
    # Every patient.
    referred: Rate | None = None
    reasons: tuple[Row, ...] = ()
    in_domain_refused: Rate | None = None  # by the gate
    out_of_domain_refused: Rate | None = None
    # Patients with a reported label.
    reported_error: Rate | None = None
    reported_error_by_label: tuple[Row, ...] = ()
    groups: tuple[GroupEvaluation, ...] = ()
    masks: MaskEvaluation | None = None  # in place of all the above, where a model draws them
    withheld: dict[str, str]


def evaluate(
    tables: Tables, study: Study, *, exact: bool, smallest_cell: int = MIN_PATIENTS
) -> Evaluation:
    """With exact=False: no counts, small cells merged and rates rounded, for a coordinator."""
    detail = Detail(exact, smallest_cell)
    if "masks" in tables:
        return _of_masks(tables["masks"], detail)
    classes, confusion, sizes = study.classes, tables["confusion"], tables["set_size"]
    assessed = np.flatnonzero(confusion.sum(axis=1) >= detail.fewest)
    comparable = len(assessed) >= 2
    roc, auroc = (
        roc_curves(classes, tables["logits"], assessed, detail) if comparable else ((), None)
    )
    headline = headline_counts(tables)
    patients = headline["referred"][1]
    # Without such labels, that row would only lengthen the last merged one.
    true_labels = (*classes, OUT_OF_DOMAIN_ROW) if study.out_of_domain else classes
    evaluation = Evaluation(
        exact=exact,
        patients=detail.count(patients),
        size=size_band(patients),
        accuracy=detail.rate(confusion.trace(), confusion.sum()),
        balanced_accuracy=balanced_accuracy(confusion, assessed, detail) if comparable else None,
        auroc=auroc,
        roc=roc,
        confusion=confusion_cells(classes, confusion, detail),
        reliability=reliability_bins(tables["reliability"], tables["confidence"], detail),
        ece=calibration_error(tables["reliability"], tables["confidence"], detail),
        coverage=detail.rate(*headline["coverage"]),
        coverage_by_class=detail.rows(true_labels, tables["coverage"][: len(true_labels)]),
        set_size=mean_set_size(sizes, detail),
        set_sizes=detail.shares([str(size) for size in range(len(sizes))], sizes),
        unguaranteed_coverage=detail.rate(*_yes_of_all(tables["unguaranteed"])),
        referred=detail.rate(*headline["referred"]),
        reasons=detail.shares([reason.value for reason in Reason], tables["reasons"]),
        in_domain_refused=detail.rate(*_yes_of_all(tables["gate"][0])),
        out_of_domain_refused=detail.rate(*_yes_of_all(tables["gate"][1])),
        reported_error=detail.rate(*headline["reported_error"]),
        reported_error_by_label=detail.rows(classes, tables["reported"]),
        groups=tuple(_evaluate_group(tables, study, group, detail) for group in study.groups),
        withheld={},
    )
    return evaluation.model_copy(update={"withheld": _reasons_withheld(evaluation, study, detail)})


def headline_counts(tables: Tables) -> dict[str, tuple[int, int]]:
    """The count and total behind coverage, referrals and the error of reported labels."""
    if "masks" in tables:
        return dict.fromkeys(("coverage", "referred", "reported_error"), (0, 0))
    patients, reported = int(tables["reasons"].sum()), int(tables["reported"].sum())
    return {
        "coverage": _yes_of_all(tables["coverage"]),
        "referred": (patients - reported, patients),
        "reported_error": _yes_of_all(tables["reported"]),
    }


def mean_set_size(sizes: Ints, detail: Detail) -> Estimate | None:
    patients = int(sizes.sum())
    return detail.estimate(*mean_interval(sizes), patients) if patients >= detail.fewest else None


def _of_masks(table: Floats, detail: Detail) -> Evaluation:
    masks, patients = evaluate_masks(table, detail), round(table[0, 0])
    who = dict.fromkeys(("missed", "calibrated_dice"), "patients measured under a guarantee")
    return Evaluation(
        exact=detail.exact,
        patients=detail.count(patients),
        size=size_band(patients),
        masks=masks,
        withheld={n: detail.too_few(who.get(n, "patients")) for n, mean in masks if mean is None},
    )


def _yes_of_all(table: Ints) -> tuple[int, int]:
    return int(table[..., 1].sum()), int(table.sum())


def _evaluate_group(tables: Tables, study: Study, group: str, detail: Detail) -> GroupEvaluation:
    levels = study.levels(group)
    gaps = {
        measure: assess_gap(measure, levels, tables[group_table(study, group, measure)], detail)
        for measure in get_args(Measure)
    }
    if detail.exact:
        coverage = detail.rows(levels, tables[group_table(study, group, "coverage")])
    else:
        # Merging the levels in a second way would expose the patients between the two.
        coverage = tuple(
            Row(labels=level.labels, rate=level.mean)
            for level in gaps["coverage"].levels
            if isinstance(level.mean, Rate)
        )
    return GroupEvaluation(name=group, coverage=coverage, gaps=tuple(gaps.values()))


def _reasons_withheld(evaluation: Evaluation, study: Study, detail: Detail) -> dict[str, str]:
    withheld = {
        figure: detail.too_few(who)
        for who, figures in _RESTS_ON.items()
        for figure in figures
        if getattr(evaluation, figure) in (None, ())
    }
    if not evaluation.roc:
        enough = "a patient" if detail.exact else f"{detail.fewest} patients"
        why = f"fewer than two classes have {enough}"
        withheld |= dict.fromkeys(("balanced_accuracy", "auroc", "roc"), why)
    elif len(evaluation.roc) < len(study.classes):
        withheld["roc_classes"] = f"classes with {detail.too_few('patients')} are left out"
    if not all(curve.true_positive_rates for curve in evaluation.roc):
        withheld["roc_curves"] = f"a curve needs {CURVE_FROM} patients in and out of its class"
    if not detail.exact:
        withheld["patients"] = "counts stay at the sites"
    return withheld
