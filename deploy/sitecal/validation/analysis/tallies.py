"""From the tallies of many calibration splits to shares, with each patient's whole influence."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sitecal.validation.analysis.book import Book
from sitecal.validation.analysis.findings import Key
from sitecal.validation.analysis.influence import due_to_thresholds, pulls, usual_outcomes
from sitecal_shared.arrays import Flags, Floats, Ints
from sitecal_shared.conformal.tallies import Counts, Tally

# "missed" is what risk control bounds: it counts no miss where a site refers everyone.
METRICS = ("coverage", "missed", "guaranteed", "set_size", "referred", "refused", "reported_error")


@dataclass(frozen=True)
class Divided:
    """One site's held-out patients, and who calibrates in each split."""

    site: str
    rows: Ints
    calibrates: Flags


def parts(counts: Counts) -> Floats:
    """For each of METRICS, what is counted and what it is a share of."""
    return np.array(
        [
            (counts.guaranteed_covered, counts.guaranteed),
            (counts.guaranteed - counts.guaranteed_covered, counts.passed),
            (counts.guaranteed, counts.passed),
            (counts.set_size, counts.passed),
            (counts.tested - counts.reported, counts.tested),
            (counts.tested - counts.passed, counts.tested),
            (counts.wrong, counts.reported),
        ],
        dtype=np.float64,
    )


def enter(
    book: Book,
    key: Key,
    repeat: int,
    sites: Sequence[Divided],
    tallies: Sequence[Tally],
    *,
    shared: bool,
) -> None:
    """A `shared` threshold lets each calibration patient move every site's results."""
    by_patient = [parts(tally.patients) for tally in tallies]
    by_split = [parts(tally.splits) for tally in tallies]
    masks = [site.calibrates for site in sites]
    usual = list(map(usual_outcomes, masks, by_patient))
    moved = list(map(due_to_thresholds, masks, usual, by_split))
    misses = [outcomes[METRICS.index("missed"), 0] for outcomes in usual]
    reach = np.zeros((len(METRICS), 2, len(book.plan.sites)))
    if shared:
        together = np.sum(moved, axis=0)
        pulled = pulls(masks, misses, together)
        for site, own in zip(sites, moved, strict=True):
            reach[:, :, book.plan.sites.index(site.site)] = (own * together).sum(axis=2)
    else:
        each = zip(masks, misses, moved, strict=True)
        pulled = np.concatenate([pulls([mask], [miss], own) for mask, miss, own in each], axis=2)
    rows, sums = np.concatenate([site.rows for site in sites]), np.concatenate(by_patient, axis=2)
    for metric, (above, below), pull, spread in zip(METRICS, sums, pulled, reach, strict=True):
        where = key.but(metric=metric)
        share = book.share(where, bounded=metric != "set_size")
        share.add(repeat, rows, above, below, tuple(pull))
        if shared:
            share.spread_pull(spread)
    for index, metric in enumerate(METRICS[:2]):
        for site, splits in zip(sites, by_split, strict=True):
            book.add_split_noise(key.but(metric=metric, hospital=site.site), *splits[index])
        book.add_split_noise(key.but(metric=metric), *np.sum(by_split, axis=0)[index])
