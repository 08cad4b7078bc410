"""Figures made from other figures: paired differences, reductions, and summaries of hospitals."""

from collections import defaultdict
from dataclasses import replace

from sitecal.validation.analysis.book import FEWEST_RESAMPLED, Book
from sitecal.validation.analysis.classification import confusions
from sitecal.validation.analysis.findings import FEWEST_FOR_VERDICT, OWN, TUNING, Key, Scope
from sitecal.validation.analysis.measure import Measure, combined, difference, lowest, mean_of
from sitecal.validation.analysis.stream import FALL, FALL_FROM_REFERENCE, STEADINESS, variance_falls
from sitecal.validation.analysis.subgroups import Entries, by_class, fairness, worst_class
from sitecal.validation.plan import Arm
from sitecal_shared.arrays import Floats
from sitecal_shared.metrics.bootstrap import reduction_interval
from sitecal_shared.metrics.weights import ratio

Measures = dict[Key, Measure]


def derived(book: Book, measures: Measures) -> Measures:
    measures = dict(_subtracted(measures))
    measures |= dict(_within_subgroups(book))
    measures |= dict(confusions(book))
    measures |= dict(_over_hospitals(measures))
    measures |= dict(variance_falls(measures, measures, book.key.variant, FALL))
    return measures | dict(_error_reductions(measures, measures, book.key, "error_reduction"))


def against_reference(measures: Measures, reference: Measures, name: str) -> Entries:
    for key, measure in list(measures.items()):
        paired = reference.get(key.but(variant=name))
        # The worst hospital or class may be another one in each variant.
        if paired and not key.minus and key.scope is not Scope.WORST and key.factor != "class":
            yield key.but(minus=name), difference(measure, paired)
    yield from variance_falls(measures, reference, name, FALL_FROM_REFERENCE)
    yield from _error_reductions(measures, reference, Key(name), "error_reduction_from_reference")


def _subtracted(measures: Measures) -> Entries:
    """Until now, a key with `minus` holds the model that scored more patients, on the shared ones.

    That is the federated model beside another arm, and the unadapted beside an adapted one.
    """
    for key, measure in measures.items():
        if not key.minus:
            yield key, measure
        elif key.condition and (adapted := measures.get(key.but(minus=""))):
            yield key, difference(adapted, measure)
        elif not key.condition and (arm := measures.get(key.but(arm=key.minus, minus=""))):
            yield key, difference(measure, arm)


def _within_subgroups(book: Book) -> Entries:
    for key in book.shares:
        if key.arm != Arm.FEDERATED or key.minus or key.condition or key.population == TUNING:
            continue
        if key.metric == "coverage":
            yield from worst_class(book, key)
            yield from by_class(book, key)
        if key.metric == "accuracy" or (key.metric in ("coverage", "set_size") and key.rule == OWN):
            yield from fairness(book, key)


def _over_hospitals(measures: Measures) -> Entries:
    by_hospital: dict[Key, dict[str, Measure]] = defaultdict(dict)
    for key, measure in measures.items():
        wanted = ("accuracy", "balanced_accuracy", "auroc", "coverage", "adaptation_applied")
        if key.hospital and key.metric in (*wanted, *STEADINESS):
            by_hospital[key.but(hospital="")][key.hospital] = measure
    for key, hospitals in by_hospital.items():
        yield (
            key.but(scope=Scope.MEAN),
            mean_of(list(hospitals.values()), differences=bool(key.minus)),
        )
        if key.metric not in STEADINESS:
            yield key.but(scope=Scope.WORST), lowest(hospitals)


def _error_reductions(measures: Measures, plain: Measures, model: Key, metric: str) -> Entries:
    """By how much error among reported cases is below that of `model` reporting every case."""
    for key, measure in list(measures.items()):
        if (key.metric, key.arm, key.rule, key.condition) != ("reported_error", model.arm, OWN, ""):
            continue
        accuracy = plain.get(model.but(metric="accuracy", hospital=key.hospital))
        enough = (measure.patients or 0) >= FEWEST_FOR_VERDICT
        if enough and not key.minus and accuracy and accuracy.value < 1:
            yield key.but(metric=metric), _reduction(measure, accuracy)


def _reduction(reported: Measure, accuracy: Measure) -> Measure:
    def reduction(reported_error: Floats, right: Floats) -> Floats:
        return 1 - ratio(reported_error.clip(0, 1), 1 - right)

    errors = 1 - accuracy.values
    return replace(
        combined(reduction, reported, accuracy),
        limits=reduction_interval(reported.values, reported.effective, errors, accuracy.effective),
        sparse=bool(errors[0] * (accuracy.patients or 0) < FEWEST_RESAMPLED - 1e-9),
    )
