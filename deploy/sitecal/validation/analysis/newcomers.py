"""Hospitals that took no part in training: each is left out in turn, and all are then pooled."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from sitecal.validation.analysis.book import Book
from sitecal.validation.analysis.classification import classify
from sitecal.validation.analysis.cohort import measured
from sitecal.validation.analysis.coverage import SHARED_RULES, Pool, divisions, held_out_pools
from sitecal.validation.analysis.findings import OWN, Key
from sitecal.validation.analysis.stream import measure_settling, measure_stream, measure_variance
from sitecal.validation.analysis.tallies import enter
from sitecal.validation.plan import Arm
from sitecal.validation.runs import Condition, Run
from sitecal_shared.conformal.resampling import Rule, resample
from sitecal_shared.roles import AdaptationVerdict, Split

ADAPTED = (Condition.ADAPTED, Condition.UNGUARDED, Condition.LABELLED, Condition.LABELLED_UNGUARDED)
FEWEST_TESTED = 10  # a size that would leave fewer patients to test is not tried


def measure_newcomers(book: Book, repeat: int, runs: Iterable[Run]) -> None:
    """From one repeat's runs, in which each hospital's OTHERS comes before its UNADAPTED."""
    key = book.key.but(arm=Arm.LEFT_OUT)
    frames: dict[Condition, list[pd.DataFrame]] = defaultdict(list)
    lenders: dict[str | None, list[Pool]] = {}
    for run in runs:
        condition, site = run.key.condition, run.key.left_out
        if run.patients.empty or condition is None:
            continue
        patients = book.admit(run.patients)
        if condition is Condition.OTHERS:
            lenders = {site: list(_lending(held_out_pools(book, run, patients)))}
            continue
        frames[condition].append(measured(patients))
        measure_variance(book, key.but(condition=condition), repeat, frames[condition][-1])
        measure_settling(book, key.but(condition=condition), run)
        if condition is Condition.UNADAPTED:
            for pool in held_out_pools(book, run, patients):
                _calibrate(book, key.but(condition=condition), repeat, pool, lenders.get(site, []))
        elif condition in (Condition.ADAPTED, Condition.LABELLED):
            _count_verdict(book, key.but(condition=condition), run)
    measure_stream(book, key, repeat, frames)
    joined = {condition: pd.concat(parts).sort_index() for condition, parts in frames.items()}
    if (unadapted := joined.pop(Condition.UNADAPTED, None)) is None:
        return
    # Labelled patients are not measured, so each condition has its own baseline.
    baselines: dict[bytes, tuple[pd.Index, list[Key]]] = {}
    plain = key.but(condition=Condition.UNADAPTED)
    baselines[unadapted.index.to_numpy().tobytes()] = unadapted.index, [plain]
    for condition, patients in joined.items():
        both, where = patients.index.intersection(unadapted.index), key.but(condition=condition)
        classify(book, [where], repeat, patients.loc[both])
        keys = baselines.setdefault(both.to_numpy().tobytes(), (both, []))[1]
        keys.append(where.but(minus=Condition.UNADAPTED))
    for rows, keys in baselines.values():
        classify(book, keys, repeat, unadapted.loc[rows])


def _lending(pools: Iterable[Pool]) -> Iterator[Pool]:
    """As in a finished study, the training sites calibrate on all who may."""
    for pool in pools:
        test_only = pool.hospital.test_only
        free = len(pool.patients) - (0 if test_only is None else int(test_only.sum()))
        yield replace(pool, size=free, hospital=replace(pool.hospital, contributes=free > 0))


def _calibrate(book: Book, key: Key, repeat: int, pool: Pool, lenders: list[Pool]) -> None:
    """Under the others' thresholds, and under its own from so many of its patients."""
    newcomer = replace(pool, hospital=replace(pool.hospital, contributes=False), size=0)
    rng = np.random.default_rng(0)  # no choice is left: all calibrate, or none
    if lenders:
        pools = [newcomer, *lenders]
        sites = [each.divided(1, rng) for each in pools]
        masks, hospitals = [site.calibrates for site in sites], [each.hospital for each in pools]
        found = resample(hospitals, masks, book.study, book.alphas, SHARED_RULES)
        for (rule, alpha), tallies in found.items():
            where = key.but(rule=rule, alpha=alpha, calibration_patients=0)
            enter(book, where, repeat, sites[:1], tallies[:1], shared=False)
    spare = int((pool.patients["split"] == Split.CALIBRATE).sum()) - FEWEST_TESTED
    sizes = [size for size in dict.fromkeys(book.plan.design.left_out_calibration) if size <= spare]
    pools = [*(replace(newcomer, size=size) for size in sizes), *lenders]
    own: tuple[Rule] = (book.study.calibration.guarantee,)
    for sites in divisions(book, repeat, pools) if sizes else ():
        masks, hospitals = [site.calibrates for site in sites], [each.hospital for each in pools]
        for (_, alpha), tallies in resample(hospitals, masks, book.study, book.alphas, own).items():
            for size, site, tally in zip(sizes, sites, tallies, strict=False):
                where = key.but(rule=OWN, alpha=alpha, calibration_patients=size)
                enter(book, where, repeat, [site], [tally], shared=False)


def _count_verdict(book: Book, key: Key, run: Run) -> None:
    for site, facts in run.facts.sites.items():
        outcome = facts.adaptation
        applied = outcome is not None and outcome.verdict is AdaptationVerdict.APPLIED
        where = key.but(metric="adaptation_applied", hospital=site)
        book.average(where, run.key.repeat, float(applied), None)
