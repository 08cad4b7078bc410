"""Federated k-means on tiles. Patients are counted first, so that no sum rests on too few."""

import numpy as np

from sitecal_server.federation import Federation
from sitecal_shared.arrays import Ints, Singles
from sitecal_shared.conformal.patients import entropy
from sitecal_shared.elimination import largest_shape
from sitecal_shared.protocol.elimination import ClusterCounts, ClusterSums, ClusterTable
from sitecal_shared.protocol.membership import FEWEST_IN_A_MEAN, Holding
from sitecal_shared.seeds import derived_seed

# The last rounds split no cluster, so that the centres settle.
SETTLING_ROUNDS = 3
# Tiles are standardised, so this is small beside their spread in any dimension.
NUDGE = 0.01


def first_centres(federation: Federation) -> Singles:
    return _nudges(federation, 0)


def next_centres(federation: Federation, centres: Singles, number: int) -> Singles:
    """One of Lloyd's iterations. The widest clusters then split, to make up for merged ones."""
    centres, _ = _merged(federation, centres, number)
    totals = federation.sum(ClusterSums(round=number, parameters=centres))
    means = totals["sums"] / totals["weights"][:, None]
    variances = totals["squares"] / totals["weights"] - (means**2).sum(axis=1)
    nudges = _nudges(federation, number)
    settling = number > federation.study.elimination.fitting_rounds - SETTLING_ROUNDS
    widest = np.argsort(-variances, kind="stable")[: 0 if settling else len(nudges) - len(means)]
    halves = means[widest] + nudges[: len(widest)]
    means[widest] -= nudges[: len(widest)]
    return np.concatenate([means, halves], dtype=np.float32)


def ranked_centres(
    federation: Federation, centres: Singles
) -> tuple[Singles, tuple[float | None, ...]]:
    """By falling label entropy, and how many leading clusters come nearest to each share."""
    settings = federation.study.elimination
    number = settings.fitting_rounds + 1
    centres, patients = _merged(federation, centres, number)
    cells = patients >= FEWEST_IN_A_MEAN
    if not cells.any():
        return centres, (None,) * len(settings.shares)
    table = federation.sum(ClusterTable(round=number, parameters=centres, cells=cells))["table"]
    sizes = table.sum(axis=0)
    entropies = entropy((table / np.where(sizes > 0, sizes, 1)).T)
    order = np.argsort(-entropies, kind="stable")
    # One cluster always stays, and so does any that speaks for a single class.
    candidates = order[: min(len(order) - 1, np.count_nonzero(entropies))]
    dropped = np.concatenate([[0], sizes[candidates].cumsum()]) / sizes.sum()
    nearest = (float(np.abs(dropped - share).argmin()) for share in settings.shares)
    return centres[order], tuple(count or None for count in nearest)


def _merged(federation: Federation, centres: Singles, number: int) -> tuple[Singles, Ints]:
    """Without the clusters that are too small, whose tiles go to the nearest of the rest.

    Also the patients of each class in each. A cluster needs as many sites as any other sum does.
    """
    fewest_sites = max(
        member.smallest_cohort
        for member in federation.members
        if Holding.TRAINING in member.holdings
    )
    while True:
        counts = federation.sum(ClusterCounts(round=number, parameters=centres))
        patients = counts["patients"].sum(axis=0)
        small = np.flatnonzero((patients < FEWEST_IN_A_MEAN) | (counts["sites"] < fewest_sites))
        if not len(small) or len(centres) == 1:
            return centres, counts["patients"]
        # The smaller half goes, which may lift the others high enough.
        going = max((len(small) + 1) // 2, np.count_nonzero(patients == 0))
        centres = np.delete(centres, small[np.argsort(patients[small], kind="stable")[:going]], 0)


def _nudges(federation: Federation, number: int) -> Singles:
    """A short random vector for each cluster."""
    dimensions = federation.dimensions
    shape = largest_shape(federation.study.elimination, dimensions.tile_width, dimensions.classes)
    rng = np.random.default_rng(derived_seed(federation.seed, "tile clusters", number))
    return NUDGE * rng.standard_normal(shape, dtype=np.float32)
