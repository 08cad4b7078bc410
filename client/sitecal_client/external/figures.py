"""A site's metrics, as finely as a publication table may give them."""

from collections.abc import Sequence

import numpy as np

from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.conformal.patients import Scores
from sitecal_shared.metrics.bootstrap import interval, patient_weights
from sitecal_shared.metrics.evaluation import headline_counts
from sitecal_shared.metrics.ranking import ranking_metrics
from sitecal_shared.metrics.rates import ERROR_LEVEL, nearest, round_down, round_up
from sitecal_shared.metrics.tables import Tables
from sitecal_shared.publication.small_cells import Bands, complement, ranged
from sitecal_shared.publication.table import Cell, Measurement, Ranged
from sitecal_shared.seeds import derived_seed
from sitecal_shared.settings.publication import Metric
from sitecal_shared.study import Study

AUROC_STEPS = 100


def measurements(
    tables: Tables,
    scores: Scores,
    study: Study,
    *,
    smallest: int,
    size_is_published: bool,
    by_class: Sequence[Cell],
    seed: int,
) -> tuple[Measurement, ...]:
    """Those that the study declares, and that these patients are enough for."""
    assert study.publication
    patients, confusion, counts = len(scores), tables["confusion"], headline_counts(tables)
    bands = Bands.of(patients, smallest, published=size_is_published)
    in_domain, (covered, guaranteed) = int(confusion.sum()), counts["coverage"]
    wrong, reported = counts["reported_error"]
    # Which patients can be missing from a total follows from the study, and so gives nothing away.
    strangers = patients - in_domain if study.out_of_domain else None
    ungated = patients - guaranteed if study.calibration.gate or guaranteed < patients else None
    sensitivities = {
        cell.start: complement(
            Bands.of(cell.patients, smallest, published=True).rate(
                cell.patients - int(confusion[cell.start, cell.start])
            )
        )
        for cell in by_class
        if cell.start + 1 == cell.stop <= len(study.classes)
    }
    figures: dict[Metric, Ranged | None] = {
        "accuracy": complement(bands.rate(in_domain - int(confusion.trace()), left_out=strangers)),
        "balanced_accuracy": _mean([sensitivities.get(c) for c in range(len(study.classes))]),
        "coverage": complement(bands.rate(guaranteed - covered, left_out=ungated)),
        "referred": bands.rate(patients - reported),
        "reported_error": bands.rate(wrong, left_out=patients - reported),
    }
    declared = study.publication.metrics
    if "auroc" in declared:
        figures["auroc"] = _auroc(scores.take(scores.labels >= 0), smallest, seed)
    some_small = bool(confusion.sum(axis=1).min() < smallest)
    overall = (
        Measurement(metric=metric, figure=figure, fewer_classes=metric == "auroc" and some_small)
        for metric in declared
        if (figure := figures.get(metric))
    )
    each_class = (
        Measurement(metric="sensitivity", of_class=number, figure=figure)
        for number, figure in sensitivities.items()
        if figure and "sensitivity" in declared
    )
    return (*overall, *each_class)


def _mean(figures: Sequence[Ranged | None]) -> Ranged | None:
    """The classes are independent, so their margins add in quadrature."""
    ends = np.array([list(dict(figure).values()) for figure in figures if figure])
    if len(ends) < len(figures):
        return None
    low, least, most, high = ends.T
    below, above = (np.linalg.norm(margins) / len(ends) for margins in (least - low, high - most))
    return ranged(least.mean() - below, least.mean(), most.mean(), most.mean() + above)


def _auroc(scores: Scores, smallest: int, seed: int) -> Ranged | None:
    """The mean over the classes with enough patients, each against the rest."""
    counts = np.bincount(scores.labels, minlength=scores.probabilities.shape[1])
    classes = np.flatnonzero(counts >= smallest)
    # From a model that gives few distinct answers, AUROC is little more than a count of errors.
    if len(classes) < 2 or len(np.unique(scores.probabilities, axis=0)) < smallest:
        return None
    weights = patient_weights(len(scores), seed)
    areas = np.array(
        [
            ranking_metrics(scores.probabilities[:, c], scores.labels == c, weights)["auroc"]
            for c in classes
        ]
    )
    found = interval(areas.mean(axis=0))
    if found is None:
        return None
    # Sizes by band alone, so that the limit gives none away.
    sizes, rests = (
        np.array([Bands.of(n, smallest, published=False).fewest for n in numbers])
        for numbers in (counts[classes], len(scores) - counts[classes])
    )
    low = min(found.low, _allowing_for_unseen(areas[:, 1:], sizes, rests, seed))
    value = nearest(found.value, AUROC_STEPS)
    return ranged(round_down(low, AUROC_STEPS), value, value, round_up(found.high, AUROC_STEPS))


def _allowing_for_unseen(areas: Floats, sizes: Ints, rests: Ints, seed: int) -> float:
    """The lower limit, with half a patient more of the rarest class, ranked at chance.

    Resampling shows no misranking that these patients lack, so near 1 it is too sure. Half a
    patient is Jeffreys' prior. In each other class's AUROC, that patient is only one of the rest.
    """
    weight = np.random.default_rng(derived_seed(seed, "unseen")).gamma(0.5, size=areas.shape[1])
    peers = np.where(np.arange(len(sizes)) == sizes.argmin(), sizes, rests)[:, None]
    diluted = (peers * areas + weight / 2) / (peers + weight)
    return float(np.quantile(diluted.mean(axis=0), ERROR_LEVEL / 2))
