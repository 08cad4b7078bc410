"""Shares within classes and groups: the worst class, and the gaps between a group's levels."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sitecal.validation.analysis.book import Book
from sitecal.validation.analysis.findings import FEWEST_FOR_VERDICT, Key
from sitecal.validation.analysis.measure import Measure
from sitecal.validation.analysis.ranges import possible
from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.metrics.bootstrap import gap_between, recentred
from sitecal_shared.metrics.detail import Detail
from sitecal_shared.metrics.fairness import compared_levels
from sitecal_shared.metrics.rates import MIN_PATIENTS
from sitecal_shared.seeds import derived_seed

OTHERS = "Others (merged)"
Entries = Iterator[tuple[Key, Measure]]


def group_factor(group: str) -> str:
    return f"group: {group}"


def by_class(book: Book, key: Key) -> Entries:
    classes = book.study.classes
    found = book.shares[key].by_group(book.labels, len(classes))
    for name, measure in zip(classes, found, strict=True):
        if measure:
            yield key.but(factor="class", level=name), measure


def worst_class(book: Book, key: Key) -> Entries:
    """Among classes with 11 patients or more: with fewer, a ranking would be noise."""
    share, classes = book.shares[key], book.study.classes
    for names, scope in _scopes(book):
        cells = np.where(book.labels >= 0, scope * len(classes) + book.labels, -1)
        means, patients = share.totals(cells, len(names) * len(classes))
        means = np.where(patients >= MIN_PATIENTS, means, np.inf).reshape(len(names), -1)
        worst = np.where(np.isfinite(means.min(axis=1)), means.argmin(axis=1), len(classes))
        found = share.by_group(np.where(book.labels == worst[scope], scope, -1), len(names))
        for name, label, measure in zip(names, worst, found, strict=True):
            if measure and name not in book.plan.design.not_hospitals:
                where = key.but(metric=f"worst_class_{key.metric}", hospital=name)
                yield where, replace(measure, detail=classes[label])


def fairness(book: Book, key: Key) -> Entries:
    """Each level's mean over all sites, and the gap there and at each hospital that has one."""
    most = possible(key, len(book.study.classes))[1]
    for group, levels in book.levels.items():
        names, about = book.study.levels(group), key.but(factor=group_factor(group))
        for hospitals, scope in _scopes(book):
            for index, hospital in enumerate(hospitals):
                if hospital in book.plan.design.not_hospitals:
                    continue
                means = _level_means(book, key, np.where(scope == index, levels, -1), names)
                if not hospital:
                    yield from ((about.but(level=name), mean) for name, mean in means.items())
                if len(means) > 1:
                    yield (
                        about.but(metric=f"{key.metric}_gap", hospital=hospital),
                        _gap(means, most),
                    )


def _scopes(book: Book) -> Iterator[tuple[tuple[str, ...], Ints]]:
    yield ("",), np.zeros_like(book.cohort.site)
    yield book.plan.sites, book.cohort.site


def _level_means(book: Book, key: Key, levels: Ints, names: tuple[str, ...]) -> dict[str, Measure]:
    share = book.shares[key]
    members, _ = compared_levels(share.totals(levels, len(names))[1], Detail(exact=True))
    merged = np.full(len(names) + 1, -1)  # the last entry is for level -1
    for index, together in enumerate(members):
        merged[together] = index
    found = share.by_group(merged[levels], len(members))
    return {
        OTHERS if len(together) > 1 else names[together[0]]: measure
        for together, measure in zip(members, found, strict=True)
        if measure
    }


def _with_extremes(means: list[Measure], most: float) -> Floats:
    """Each level's draws, with one more patient at each extreme, as Agresti and Caffo add.

    Otherwise a small level whose patients were all covered would seem to leave no doubt.
    """
    draws = np.array([mean.values for mean in means])
    low, high = np.random.default_rng(derived_seed(0, "gap")).standard_exponential(
        (2, *draws.shape)
    )
    low[:, 0] = high[:, 0] = 0
    patients = np.array([[mean.effective] for mean in means])
    return np.asarray((patients * draws + high * most) / (patients + low + high))


def _gap(means: dict[str, Measure], most: float) -> Measure:
    draws = np.array([mean.values for mean in means.values()])
    ranked = sorted(means, key=lambda name: means[name].value)
    widened = _with_extremes(list(means.values()), most)
    large = [(mean.patients or 0) >= FEWEST_FOR_VERDICT for mean in means.values()]
    # Every level shows how wide a gap could be, but only large ones can show that there is one.
    limits, shown = gap_between(widened), gap_between(widened[large])
    return Measure(
        values=recentred(np.ptp(draws, axis=0)),
        by_repeat=means[ranked[0]].by_repeat,
        patients=sum(mean.patients or 0 for mean in means.values()),
        limits=limits and limits.model_copy(update={"low": shown.low if shown else 0}),
        detail=f"{ranked[-1]} above {ranked[0]}",
    )
