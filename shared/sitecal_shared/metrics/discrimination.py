"""How well the probabilities tell the classes apart, before any threshold."""

from collections.abc import Sequence

import numpy as np

from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.metrics.detail import FINE_STEPS, Detail
from sitecal_shared.metrics.rates import Estimate, clopper_pearson, nearest
from sitecal_shared.record import Record

# A coordinator's curve is read at fixed points. With fewer patients, its steps would count them.
CURVE_FROM = 50
_FIXED_FALSE_POSITIVE_RATES = (0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1)
_CURVE_DIGITS = 4


class Roc(Record):
    """One class against the rest."""

    label: str
    auroc: float
    false_positive_rates: tuple[float, ...]  # empty where the curve is withheld
    true_positive_rates: tuple[float, ...]


class ConfusionCell(Record):
    true: str
    predicted: str
    share: float  # of the true class's patients
    count: int | None


def confusion_cells(
    classes: Sequence[str], confusion: Ints, detail: Detail
) -> tuple[ConfusionCell, ...]:
    totals = confusion.sum(axis=1)
    return tuple(
        ConfusionCell(
            true=classes[true],
            predicted=classes[predicted],
            share=detail.number(confusion[true, predicted] / totals[true], totals[true]),
            count=detail.count(confusion[true, predicted]),
        )
        for true, predicted in np.argwhere(confusion >= detail.fewest).tolist()
    )


def balanced_accuracy(confusion: Ints, assessed: Ints, detail: Detail) -> Estimate:
    """The mean recall. Its interval adds the classes' margins in quadrature."""
    right, totals = confusion.diagonal()[assessed], confusion.sum(axis=1)[assessed]
    recall = right / totals
    low, high = np.array(list(map(clopper_pearson, right.tolist(), totals.tolist()))).T
    mean = float(recall.mean())
    return detail.estimate(
        mean,
        max(mean - float(np.linalg.norm(recall - low)) / len(recall), 0),
        min(mean + float(np.linalg.norm(high - recall)) / len(recall), 1),
        patients=totals.min() * len(totals),
    )


def roc_curves(
    classes: Sequence[str], logits: Ints, assessed: Ints, detail: Detail
) -> tuple[tuple[Roc, ...], float]:
    """The assessed classes' curves, and the mean area under them. Ties count half."""
    descending = logits[assessed, :, ::-1]
    patients = descending.sum(axis=2)
    rates = np.pad(descending.cumsum(axis=2), ((0, 0), (0, 0), (1, 0))) / patients[:, :, None]
    areas = np.asarray(np.trapezoid(rates[:, 1], rates[:, 0]))
    curves = []
    for row, index in enumerate(assessed.tolist()):
        if detail.exact:
            false, true = _corners(rates[row], descending[row])
        else:
            false, true = _at_fixed_points(rates[row], patients[row], detail)
        curves.append(
            Roc(
                label=classes[index],
                auroc=_shown_area(areas[row], detail),
                false_positive_rates=tuple(false),
                true_positive_rates=tuple(true),
            )
        )
    return tuple(curves), _shown_area(areas.mean(), detail)


def _shown_area(area: float, detail: Detail) -> float:
    return float(area) if detail.exact else nearest(area, FINE_STEPS)


def _corners(rates: Floats, steps: Ints) -> list[list[float]]:
    """The points at which the curve turns, and its ends."""
    taken = np.flatnonzero(steps.any(axis=0))
    across, up = steps[:, taken]
    turns = across[:-1] * up[1:] != across[1:] * up[:-1]
    points = np.concatenate(([0], taken[:-1][turns] + 1, [-1]))
    corners: list[list[float]] = rates[:, points].round(_CURVE_DIGITS).tolist()
    return corners


def _at_fixed_points(rates: Floats, patients: Ints, detail: Detail) -> list[list[float]]:
    if patients.min() < CURVE_FROM:
        return [[], []]
    reached = rates[1, np.searchsorted(rates[0], _FIXED_FALSE_POSITIVE_RATES, side="right") - 1]
    return [
        [0, *_FIXED_FALSE_POSITIVE_RATES],
        [0, *(detail.number(rate, patients[1]) for rate in reached)],
    ]
