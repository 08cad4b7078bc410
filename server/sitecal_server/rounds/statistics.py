"""What the federation learns of its embeddings before it trains."""

import numpy as np

from sitecal_server.asking import reading_sum
from sitecal_server.checkpoint import Statistics, Style
from sitecal_server.federation import Federation
from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.conformal.mahalanobis import projection, whitener
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.protocol.fixed_point import Totals
from sitecal_shared.protocol.membership import FEWEST_IN_A_MEAN, Holding
from sitecal_shared.protocol.statistics import (
    ClassSums,
    Counts,
    Moments,
    Offsets,
    Residuals,
    Scatter,
    Standardise,
)
from sitecal_shared.reweighting import have_means, left_out_classes
from sitecal_shared.seeds import derived_seed
from sitecal_shared.style import between_sites, class_axes, probes, sketch_basis

ALTERNATIONS = 4


def gather_statistics(federation: Federation) -> Statistics:
    federation.require_training_sites()
    counted = federation.sum(Counts())
    counts = counted["counts"]
    _require_two_classes(federation, counts)
    reweighting = {"counts": counts, "salts": counted["salts"]} if counted["changed_sites"] else {}
    with_means = have_means(counts, reweighted=bool(reweighting))
    moments = federation.sum(Moments(left_out=left_out_classes(with_means), **reweighting))
    with reading_sum(Moments):
        if (patients := float(moments["weights"].sum())) <= 0:
            raise ValueError("its patients have no weight")
    mean = moments["sums"] / patients
    spread = np.sqrt(np.maximum(moments["squares"] / patients - mean**2, 0))
    if not spread.any():
        raise SitecalError("Every training tile has the same embedding. Extract features again.")
    # A dimension that is all but constant in training must not blow up at a new site.
    scale = np.maximum(spread, 0.01 * spread.mean())
    federation.tell(Standardise(mean=mean, scale=scale, counts=counts))
    scatter = federation.sum(Scatter(patients=int(counts.sum())))["scatter"]
    return Statistics(
        sites=federation.cohort(Holding.TRAINING),
        mean=mean,
        scale=scale,
        counts=counts,
        whitener=whitener(scatter, patients),
        style=_style(federation, counts, np.flatnonzero(with_means), moments),
    )


def _sites_with_offsets(federation: Federation, moments: Totals) -> int:
    """None, where the total less the larger sites' offsets would leave only a few patients."""
    sites = len(federation.cohort(Holding.STYLE))
    exposed = 0 < moments["at_small_sites"] < FEWEST_IN_A_MEAN
    return sites if sites >= 2 and sites == moments["large_sites"] and not exposed else 0


def _style(federation: Federation, counts: Ints, common: Ints, moments: Totals) -> Style | None:
    if not federation.study.needs_style or len(common) < 2:
        return None
    # Class means and site offsets are estimated in turn, which separates the two.
    class_means, sites = None, _sites_with_offsets(federation, moments)
    for _ in range(ALTERNATIONS if sites else 1):
        sums = federation.sum(ClassSums(class_means=class_means))["sums"]
        class_means = sums / np.maximum(moments["weights"], 1)[:, None]
    assert class_means is not None
    width, patients = federation.dimensions.width, int(counts.sum())
    gate = projection(width, patients, derived_seed(federation.seed, "gate"))
    basis = probes(class_means[common], gate)
    totals = federation.sum(
        Residuals(class_means=class_means, probes=basis.shape[1], by_site=sites > 0)
    )
    freedom = max(moments["weights"][common].sum() - len(common) - sites, 1)
    spread = float(totals["squares"] / freedom)
    directions, variances = _between_sites(federation, class_means, common, sites)
    return Style(
        classes=common,
        class_means=class_means[common],
        axes=class_axes(class_means[common], basis, totals["scatter"] / freedom, spread),
        spread=np.array([spread]),
        directions=directions,
        variances=variances,
    )


def _between_sites(
    federation: Federation, class_means: Floats, common: Ints, sites: int
) -> tuple[Floats, Floats]:
    width = federation.dimensions.width
    if not sites:
        return np.zeros((width, 0)), np.zeros(0)
    totals = federation.sum(Offsets(class_means=class_means, sites=sites))
    return between_sites(
        offset_sum=totals["offset"],
        sketch=totals["sketch"],
        basis=sketch_basis(width, sites, derived_seed(federation.seed, "sketch")),
        sites=sites,
        class_means=class_means[common],
    )


def _require_two_classes(federation: Federation, counts: Ints) -> None:
    present = [name for name, n in zip(federation.study.classes, counts, strict=True) if n]
    if len(present) < 2 and not federation.study.model.segments:  # each mask holds both
        raise SitecalError(
            f"Every training patient is labelled {listing(present)}. A model needs two classes "
            "or more: add patients of another class at a site that trains."
        )
