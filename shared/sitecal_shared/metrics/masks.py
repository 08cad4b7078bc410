"""Masks' figures as a table that sums over sites. It holds moments, and no patient's own value."""

import math

import numpy as np

from sitecal_shared.arrays import Flags, Floats
from sitecal_shared.conformal.masks import MaskCalibration, MaskScores, left_out_steps, miss_curves
from sitecal_shared.metrics.detail import Detail
from sitecal_shared.metrics.overlap import IMAGE_MEASURES
from sitecal_shared.metrics.rates import ERROR_LEVEL, Estimate
from sitecal_shared.record import Record

MEASURES = (*IMAGE_MEASURES, "missed", "calibrated_dice")
TABLE_SHAPE = (len(MEASURES), 3)  # patients, sum, and sum of squares
# Distances are summed in this many pixels, so that their squares fit a sum's words.
_UNITS = np.array([100.0 if name == "hausdorff" else 1.0 for name in MEASURES])


class MaskEvaluation(Record):
    """Means over patients. None where they are too few."""

    # Of the pixels more likely in the structure than not.
    dice: Estimate | None
    iou: Estimate | None
    hausdorff: Estimate | None  # in pixels
    boundary_f1: Estimate | None
    error_overlap: Estimate | None
    # Of the calibrated mask, for patients with the structure, under a guarantee.
    missed: Estimate | None
    calibrated_dice: Estimate | None


def patient_measures(scores: MaskScores, calibration: MaskCalibration, calibrates: Flags) -> Floats:
    """patients × MEASURES, or NaN. A calibration patient has the others' threshold."""
    present = scores.pixels[:, 0] > 0
    curves, dices, own = miss_curves(scores.pixels), scores.dices[present], calibrates[present]
    steps = np.full(len(curves), calibration.step)
    steps[own] = left_out_steps(curves[own], calibration.alpha)
    rows = np.flatnonzero(steps < math.inf)
    cells = rows, steps[rows].astype(np.int64)
    calibrated = np.full((len(scores), 2), np.nan)
    calibrated[np.flatnonzero(present)[rows]] = np.stack([curves[cells], dices[cells]], axis=1)
    return np.hstack([scores.measures, calibrated])


def mask_table(measures: Floats) -> Floats:
    values = np.nan_to_num(measures) / _UNITS
    return np.asarray(np.stack([np.isfinite(measures), values, values**2], axis=2).sum(axis=0))


def evaluate_masks(table: Floats, detail: Detail) -> MaskEvaluation:
    rows = zip(MEASURES, table, _UNITS, strict=True)
    return MaskEvaluation(**{name: _mean(moments, unit, detail) for name, moments, unit in rows})


def _mean(moments: Floats, unit: float, detail: Detail) -> Estimate | None:
    """With Student's interval. One patient gives none, and so has the value for both limits."""
    from scipy.special import stdtrit  # slow to import, and only evaluation needs it

    patients, total, squares = round(moments[0]), moments[1], moments[2]
    if patients < detail.fewest:
        return None
    mean, freedom = total / patients, max(patients - 1, 1)
    variance = max(squares - total * mean, 0) / freedom
    margin = float(stdtrit(freedom, 1 - ERROR_LEVEL / 2)) * math.sqrt(variance / patients)
    high = min(mean + margin, 1) if unit == 1 else mean + margin
    found = detail.estimate(mean, max(mean - margin, 0), high, patients)
    return Estimate(**{name: round(number * unit, 12) for name, number in found})
