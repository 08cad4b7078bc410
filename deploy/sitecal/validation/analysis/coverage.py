"""Each repeat's held-out patients, divided many times into calibration and test patients."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np
import pandas as pd

from sitecal.validation.analysis.book import Book
from sitecal.validation.analysis.cohort import rows_of
from sitecal.validation.analysis.findings import OWN, Key
from sitecal.validation.analysis.tallies import Divided, enter
from sitecal.validation.plan import Arm
from sitecal.validation.runs import Run, scores_of
from sitecal_shared.conformal.resampling import Hospital, Rule, draw_splits, resample
from sitecal_shared.conformal.sharing import SharedRule
from sitecal_shared.roles import Split
from sitecal_shared.seeds import derived_seed

SHARED_RULES: tuple[Rule, ...] = get_args(SharedRule)
CALIBRATING = "calibrating_patients"
_SPLITS_AT_ONCE = 1000


@dataclass(frozen=True)
class Pool:
    """A site's held-out patients."""

    site: str
    patients: pd.DataFrame
    hospital: Hospital
    size: int  # how many of them calibrate

    def divided(self, splits: int, rng: np.random.Generator) -> Divided:
        calibrates = draw_splits(self.hospital, self.size, splits, rng)
        return Divided(self.site, rows_of(self.patients), calibrates)


def held_out_pools(book: Book, run: Run, patients: pd.DataFrame) -> list[Pool]:
    design, pools = book.plan.design, []
    share = design.calibration_share
    if design.calibration_patients is not None:
        share = design.calibration_patients / max((patients["split"] == Split.CALIBRATE).sum(), 1)
    for site, rows in patients.groupby("site", sort=False):
        held = rows[rows["split"].isin((Split.CALIBRATE, Split.TEST))]
        if held.empty:  # too small to calibrate: its patients count as referred
            held = rows[rows["split"] == Split.PREDICT]
        if held.empty:
            continue
        test_only = (held["split"] != Split.CALIBRATE).to_numpy()
        free = int((~test_only).sum())
        size = free if test_only.any() else min(round(share * free), free - 1)
        tuning = run.facts.sites[str(site)].tuning
        hospital = Hospital(scores_of(held, book.study), tuning, test_only, contributes=size > 0)
        pools.append(Pool(str(site), held, hospital, size))
    return pools


def divisions(book: Book, repeat: int, pools: Sequence[Pool]) -> Iterator[list[Divided]]:
    """In batches. A site's splits depend on no model, so every variant and arm gets the same."""
    plan = book.plan
    for start in range(0, plan.design.splits, _SPLITS_AT_ONCE):
        splits = min(_SPLITS_AT_ONCE, plan.design.splits - start)
        seeds = (derived_seed(plan.seed, "splits", repeat, start, pool.site) for pool in pools)
        rngs = map(np.random.default_rng, seeds)
        yield [pool.divided(splits, rng) for pool, rng in zip(pools, rngs, strict=True)]


def calibrate_repeatedly(book: Book, key: Key, run: Run, patients: pd.DataFrame) -> None:
    """Thresholds are compared on the reference's federated model; the rest use their own rule."""
    own, repeat = book.study.calibration.guarantee, run.key.repeat
    compared = book.is_reference and run.key.arm is Arm.FEDERATED
    rules: tuple[Rule, ...] = (own, "overall", *SHARED_RULES) if compared else (own,)
    pools = held_out_pools(book, run, patients)
    for pool in pools if compared else ():
        if pool.site in book.plan.hospitals:
            book.average(key.but(metric=CALIBRATING, hospital=pool.site), repeat, pool.size, None)
    # A site on its own has no federation to lend it thresholds.
    for together in [[pool] for pool in pools] if run.key.arm is Arm.ALONE else [pools]:
        hospitals = [pool.hospital for pool in together]
        for sites in divisions(book, repeat, together) if together else ():
            masks = [site.calibrates for site in sites]
            found = resample(hospitals, masks, book.study, book.alphas, rules)
            for (rule, alpha), tallies in found.items():
                where = key.but(rule=OWN if rule == own else rule, alpha=alpha)
                enter(book, where, repeat, sites, tallies, shared=rule in SHARED_RULES)
