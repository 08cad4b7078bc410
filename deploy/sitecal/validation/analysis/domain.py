"""An outside cohort: how well each score finds it, and what mixing it in does to coverage."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from sitecal.validation.analysis.book import Book
from sitecal.validation.analysis.cohort import measured, rows_of
from sitecal.validation.analysis.coverage import Pool, divisions, held_out_pools
from sitecal.validation.analysis.findings import OWN, Key
from sitecal.validation.analysis.tallies import Divided
from sitecal.validation.runs import OOD_PREFIX, OUTSIDE, Run, scores_of
from sitecal_shared.arrays import Flags, Floats
from sitecal_shared.conformal.calibration import study_with
from sitecal_shared.conformal.resampling import resample
from sitecal_shared.conformal.tallies import Tally
from sitecal_shared.conformal.tuning import settle
from sitecal_shared.metrics.ranking import ranking_metrics
from sitecal_shared.roles import Split
from sitecal_shared.seeds import derived_seed
from sitecal_shared.study import Study

SCORE = "score"
# In use, all held-out patients calibrate. With half, risk control would refer far more than then.
CALIBRATING = 0.8
NO_GATE, RISK_CONTROL = "no domain check", "domain check and risk control"
DEFENCES = NO_GATE, "domain check alone", RISK_CONTROL


def measure_domain(book: Book, key: Key, run: Run, patients: pd.DataFrame) -> None:
    outside = patients[patients["split"] == OUTSIDE]
    if outside.empty:
        return
    strangers = {str(site): rows for site, rows in outside.groupby("site", sort=False)}
    _tell_apart(book, key, run.key.repeat, measured(patients), strangers)
    # As a study that expects such cases would be set: with risk control, and a wider gate.
    study = book.study.model_copy(
        update={
            "out_of_domain": (OUTSIDE,),
            "calibration": book.study.calibration.among_strangers(),
        }
    )
    tuning = patients[patients["split"] == Split.TUNE]
    pools = [
        _contaminated(book, run.key.repeat, _gated(pool, tuning, study), strangers[pool.site])
        for pool in held_out_pools(book, run, patients)
        if pool.site in strangers and (pool.patients["label"] >= 0).any()
    ]
    for sites in divisions(book, run.key.repeat, pools) if pools else ():
        for defence in DEFENCES:
            where = key.but(condition=defence, rule=OWN)
            gated = study_with(study, gate=defence != NO_GATE)
            _defend(book, where, run.key.repeat, gated, pools, sites)


def _gated(pool: Pool, tuning: pd.DataFrame, study: Study) -> Pool:
    settled = settle(
        scores_of(tuning[tuning["site"] == pool.site], study),
        study_with(study, gate=True),
        calibration_patients=len(pool.patients),
        expected_counts=pool.hospital.tuning.expected_counts,
    )
    return replace(pool, hospital=replace(pool.hospital, tuning=settled))


def _tell_apart(
    book: Book, key: Key, repeat: int, inside: pd.DataFrame, strangers: dict[str, pd.DataFrame]
) -> None:
    """Each site's patients against the outside cohort as that site scores it, as its gate does."""
    areas: dict[Key, list[Floats]] = defaultdict(list)
    sizes = []
    for site, own in inside.groupby("site", sort=False):
        if site not in strangers:
            continue
        both = pd.concat([own, strangers[str(site)]])
        rows, is_own = rows_of(both), np.arange(len(both)) < len(own)
        weights = book.cohort.weights_of(rows)
        sizes.append(weights[is_own].sum(axis=0))
        for column in both.columns[both.columns.str.startswith(OOD_PREFIX)]:
            auroc = ranking_metrics(-both[column].to_numpy(), is_own, weights)["auroc"]
            where = key.but(metric="ood_auroc", factor=SCORE, level=column.removeprefix(OOD_PREFIX))
            areas[where].append(auroc)
            if site in book.plan.hospitals:
                book.average(where.but(hospital=site), repeat, auroc, rows)
    everyone = np.concatenate([rows_of(rows) for rows in (inside, *strangers.values())])
    for where, by_site in areas.items():
        book.average(where, repeat, np.average(by_site, axis=0, weights=sizes), everyone)


def _contaminated(book: Book, repeat: int, pool: Pool, outside: pd.DataFrame) -> Pool:
    rng = np.random.default_rng(derived_seed(book.plan.seed, "outside", repeat, pool.site))
    share = book.plan.design.contamination
    odds, own = share / (1 - share), pool.patients[pool.patients["label"] >= 0]
    if len(outside) < round(odds * len(own)):
        own = own.sample(round(len(outside) / odds), random_state=rng).sort_index()
    # Rounded at random, so that small sites too have the stated share on average.
    mixed_in = min(int(odds * len(own) + rng.random()), len(outside))
    outside = outside.sample(mixed_in, random_state=rng)
    # Where patients' parts are supplied, the outside ones are dealt to them in proportion.
    places = np.linspace(0, len(own), mixed_in, endpoint=False).astype(int)
    patients = pd.concat([own, outside.assign(split=np.sort(own["split"].to_numpy())[places])])
    test_only = (patients["split"] != Split.CALIBRATE).to_numpy()
    size = min(round(CALIBRATING * len(patients)), max(len(patients) - 1, 0))
    hospital = replace(pool.hospital, scores=scores_of(patients, book.study), test_only=test_only)
    return Pool(pool.site, patients, hospital, int((~test_only).sum()) if test_only.any() else size)


def _defend(
    book: Book, key: Key, repeat: int, study: Study, pools: list[Pool], sites: list[Divided]
) -> None:
    """Without risk control, outside patients are kept from calibrating, and count as often."""
    hospitals = [pool.hospital for pool in pools]
    masks = [
        site.calibrates & ((hospital.scores.labels >= 0) | (key.condition == RISK_CONTROL))
        for site, hospital in zip(sites, hospitals, strict=True)
    ]
    found = resample(hospitals, masks, study, book.alphas, (study.calibration.guarantee,))
    for (_, alpha), tallies in found.items():
        for site, hospital, tally in zip(sites, hospitals, tallies, strict=True):
            _enter(book, key.but(alpha=alpha), repeat, site, tally, hospital.scores.labels >= 0)


def _enter(book: Book, key: Key, repeat: int, site: Divided, tally: Tally, own: Flags) -> None:
    counts = tally.patients
    due = (~site.calibrates).sum(axis=0) / np.maximum(counts.tested, 1)
    for metric, (above, below) in {
        "coverage": (counts.guaranteed_covered, counts.guaranteed),
        "missed": (counts.guaranteed - counts.guaranteed_covered, counts.passed),
        "guaranteed": (counts.guaranteed, counts.passed),
        "in_domain_reported": (counts.reported * own, counts.tested * own),
        "out_of_domain_reported": (counts.reported * ~own, counts.tested * ~own),
        "reported_error": (counts.wrong, counts.reported),
    }.items():
        book.share(key.but(metric=metric)).add(repeat, site.rows, above * due, below * due)
