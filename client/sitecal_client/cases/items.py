"""Which items stand for their patients in a sum."""

import numpy as np

from sitecal_client.cases.cohort import Cohort
from sitecal_client.cases.splits import keyed_uniform
from sitecal_shared.arrays import Flags, Ints


def representatives(cohort: Cohort, rows: Ints, key: bytes) -> Ints:
    """One of each patient's labelled items, in about the class mix of them all.

    Sums over these are sums over patients, so every rule on the fewest patients holds.
    """
    if not cohort.of_items or not len(rows := rows[cohort.labels[rows] >= 0]):
        return rows
    rows = rows[np.argsort(keyed_uniform(key, cohort.names(rows), "representatives"))]
    labels, owners = cohort.labels[rows], cohort.owners[rows]
    counts, chosen = np.bincount(labels), np.zeros(0, np.int64)
    quotas = np.ceil(counts / len(rows) * cohort.count(rows)).astype(np.int64)

    def firsts(among: Flags) -> Ints:
        free = np.flatnonzero(among & ~np.isin(owners, owners[chosen]))
        return np.sort(free[np.unique(owners[free], return_index=True)[1]])

    for label in np.argsort(counts, kind="stable"):
        chosen = np.r_[chosen, firsts(labels == label)[: quotas[label]]]
    return np.sort(rows[np.r_[chosen, firsts(labels >= 0)]])
