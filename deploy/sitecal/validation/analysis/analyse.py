"""A study's findings: each variant is measured in turn, and paired with the reference."""

from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd

from sitecal.validation.analysis.book import Book
from sitecal.validation.analysis.classification import classify
from sitecal.validation.analysis.cohort import Cohort, measured
from sitecal.validation.analysis.comparisons import against_reference, derived
from sitecal.validation.analysis.coverage import calibrate_repeatedly
from sitecal.validation.analysis.curves import trace_curves
from sitecal.validation.analysis.domain import measure_domain
from sitecal.validation.analysis.findings import TUNING, Findings, Key
from sitecal.validation.analysis.measure import Measure
from sitecal.validation.analysis.newcomers import measure_newcomers
from sitecal.validation.analysis.ranges import possible
from sitecal.validation.analysis.stream import measure_variance
from sitecal.validation.analysis.uncertainty import count_cost, defer, detect_errors
from sitecal.validation.plan import Arm, Plan
from sitecal.validation.runs import OUTSIDE, Run, RunKey, load_run, load_runs, run_keys
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN
from sitecal_shared.roles import Role, Split


def analyse(out: Path, plan: Plan, progress: Callable[[str, float], None]) -> Findings:
    """Only the reference's draws and one other variant's are in memory at a time."""
    cohort = Cohort(plan, load_runs(out, plan))
    findings = Findings(out, plan, cohort.weights.shape[1] - 1, cohort.has_test_patients)
    reference: dict[Key, Measure] = {}
    done, steps = 0, len(plan.variants) * plan.design.repeats
    by_variant = groupby(run_keys(plan), key=lambda key: key.variant)
    for name, keys in by_variant:
        book = Book(cohort, plan.variant(name))
        for repeat, of_repeat in groupby(keys, key=lambda key: key.repeat):
            progress(f"Measuring {name}, repeat {repeat + 1}", done / steps)
            _measure_repeat(book, repeat, _reader(findings), list(of_repeat))
            done += 1
        measures = derived(book, book.close())
        if book.is_reference:
            reference = measures
        else:
            measures |= dict(against_reference(measures, reference, findings.reference.variant))
        for key, measure in measures.items():
            findings.figures[key] = measure.finding(*possible(key, len(plan.study.classes)))
    return findings


def _reader(findings: Findings) -> Callable[[RunKey], Run]:
    def read(key: RunKey) -> Run:
        run = load_run(findings.out, findings.plan, key)
        for site, why in run.facts.skipped.items():
            findings.skipped.setdefault((key.variant, key.arm, site), why)
        _take_census(findings, run)
        trained = (
            arm for arm in findings.plan.variant(key.variant).arms if arm != Arm.HOSPITAL_ONLY
        )
        if run.facts.fitted and key.arm is next(trained):
            findings.fitted.setdefault(key.variant, []).append(run.facts.fitted)
        return run

    return read


def _take_census(findings: Findings, run: Run) -> None:
    """A run has no row for a training patient, but it has their counts."""
    classes, rows = len(findings.plan.study.classes), run.patients
    for site, facts in run.facts.sites.items():
        if facts.role is Role.TRAIN:
            findings.training_sites.add(site)
        if site not in findings.census:
            own = rows[(rows["site"] == site) & (rows["split"] != OUTSIDE)]
            others = own["label"][(own["split"] != Split.TUNE) & (own["label"] >= 0)]
            counts = np.bincount(others, minlength=classes) + (facts.tuning.expected_counts or 0)
            findings.census[site] = [*counts.tolist(), int((own["label"] == OUT_OF_DOMAIN).sum())]


def _measure_repeat(
    book: Book, repeat: int, read: Callable[[RunKey], Run], keys: list[RunKey]
) -> None:
    arms: dict[Arm, pd.DataFrame] = {}
    for run in map(read, (key for key in keys if key.arm is not Arm.LEFT_OUT)):
        if not run.patients.empty:
            arms[run.key.arm] = _measure_run(book, run)
    # Each arm is paired with the federated model on the patients whom both scored.
    for patients, paired in _pairings(book, arms):
        classify(book, paired, repeat, patients, by_class=paired[0] == book.key)
    measure_newcomers(book, repeat, map(read, (key for key in keys if key.arm is Arm.LEFT_OUT)))


def _measure_run(book: Book, run: Run) -> pd.DataFrame:
    """Returns the patients that it is judged on."""
    key, repeat = book.key.but(arm=run.key.arm), run.key.repeat
    patients = book.admit(run.patients)
    held_out = measured(patients)
    tuning = patients[(patients["split"] == Split.TUNE) & (patients["label"] >= 0)]
    classify(book, [key.but(population=TUNING)], repeat, tuning, by_hospital=False)
    if book.is_reference:
        trace_curves(book, key, repeat, held_out)
    if run.key.arm is not Arm.HOSPITAL_ONLY:
        calibrate_repeatedly(book, key, run, patients)
        detect_errors(book, key, repeat, held_out)
        detect_errors(book, key.but(population=TUNING), repeat, tuning)
        count_cost(book, key, run)
    if run.key.arm is Arm.FEDERATED:
        defer(book, key, run, patients)
        measure_variance(book, key, repeat, held_out)
        measure_domain(book, key, run, patients)
    return held_out


def _pairings(
    book: Book, arms: dict[Arm, pd.DataFrame]
) -> Iterator[tuple[pd.DataFrame, list[Key]]]:
    federated = arms.pop(Arm.FEDERATED, None)
    same_patients = [book.key]
    for arm, patients in arms.items():
        key = book.key.but(arm=arm)
        if federated is None:
            yield patients, [key]
            continue
        both, paired = patients.index.intersection(federated.index), book.key.but(minus=arm)
        yield patients.loc[both], [key]
        if len(both) == len(federated):
            same_patients.append(paired)
        else:
            yield federated.loc[both], [paired]
    if federated is not None:
        yield federated, same_patients
