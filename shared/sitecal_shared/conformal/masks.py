"""Risk control for the share of a structure's pixels that a predicted mask misses.

A pixel is in the mask if 1 minus its probability is at most the threshold, as a label is in a set.
"""

import math
from dataclasses import dataclass

import numpy as np

from sitecal_shared.arrays import Flags, Floats
from sitecal_shared.conformal.grid import BINS, UPPER_EDGES, bin_of
from sitecal_shared.conformal.guarantee import Guarantee
from sitecal_shared.conformal.patients import Scores
from sitecal_shared.conformal.phrases import ASSUMPTION, count, percent
from sitecal_shared.conformal.risk import fewest_for_risk, risk_threshold, risk_thresholds_without
from sitecal_shared.errors import SitecalError
from sitecal_shared.metrics.overlap import IMAGE_MEASURES
from sitecal_shared.record import Record

# The last takes every pixel.
MASK_THRESHOLDS: Floats = np.minimum(UPPER_EDGES, 1.0)
_STEPS = np.arange(BINS, dtype=np.float64)
MASK_COLUMNS = {"pixels": BINS + 1, "dices": BINS, "measures": len(IMAGE_MEASURES)}  # widths
NO_DOMAIN_CHECK = "There is no domain check: an image of any other tissue gets a mask too."


@dataclass(frozen=True, kw_only=True)
class MaskScores(Scores):
    """The probabilities and uncertainty are means over pixels. The rest needs true masks."""

    pixels: Floats  # `missed_pixels`, over the patient's images
    dices: Floats  # patients × MASK_THRESHOLDS
    measures: Floats  # patients × IMAGE_MEASURES, or NaN


class MaskCalibration(Record):
    alpha: float
    patients: int  # who have the structure
    threshold: float  # infinite where they are too few

    @property
    def holds(self) -> bool:
        return self.threshold < math.inf

    @property
    def step(self) -> float:
        """The threshold's place in MASK_THRESHOLDS, or infinity."""
        return float(MASK_THRESHOLDS.searchsorted(self.threshold)) if self.holds else math.inf

    @property
    def guarantee(self) -> Guarantee:
        return Guarantee(
            holds=self.holds,
            alpha=self.alpha,
            pac_delta=None,
            mode="overall",
            patients=self.patients,
            patients_needed=self.patients_needed,
            gate="none",
            classes=(),
            sentence=self.sentence,
            notes=(NO_DOMAIN_CHECK,),
        )

    @property
    def patients_needed(self) -> int:
        return max(fewest_for_risk(self.alpha, 1) - self.patients, 0)

    @property
    def sentence(self) -> str:
        has, limit = count(self.patients, "calibration"), percent(self.alpha)
        if not self.holds:
            return (
                f"Nothing is guaranteed yet. This site has {has}; missing at most {limit} needs "
                f"{self.patients + self.patients_needed:,}, so {self.patients_needed:,} more. "
                "Until then, a mask holds the pixels more likely in the structure than not."
            )
        return (
            f"At this site, masks miss at most {limit} of the pixels of a patient's structures, on "
            f"average over patients who have any. That rests on {has}. It does not limit how much "
            f"else a mask takes in. {ASSUMPTION}"
        )

    def mask(self, probabilities: Floats) -> Flags:
        return _scores(probabilities) <= (self.threshold if self.holds else 0.5)


def missed_pixels(probabilities: Floats, truth: Flags) -> Floats:
    """How many of the true pixels each of MASK_THRESHOLDS misses, after how many there are.

    Add these up over a patient's images.
    """
    found = np.bincount(bin_of(_scores(probabilities[truth])), minlength=BINS).cumsum()
    return np.append(found[-1], found[-1] - found).astype(np.float64)


def miss_curves(pixels: Floats) -> Floats:
    """From a row of `missed_pixels` for each patient. Those with no true pixel are left out."""
    present = pixels[pixels[:, 0] > 0]
    return np.asarray(present[:, 1:] / present[:, :1])


def calibrate_masks(curves: Floats, alpha: float) -> MaskCalibration:
    """`curves` is patients × MASK_THRESHOLDS: the share that each threshold misses."""
    _check(curves)
    step = risk_threshold(lambda step: curves[:, int(step)], _STEPS, risk=alpha)
    threshold = MASK_THRESHOLDS[int(step)] if step < math.inf else math.inf
    return MaskCalibration(alpha=alpha, patients=len(curves), threshold=threshold)


def left_out_steps(curves: Floats, alpha: float) -> Floats:
    """For each patient, the `step` that the others would set."""
    _check(curves)

    def losses(steps: Floats) -> Floats:
        return curves[np.arange(len(curves)), steps.astype(np.int64)]

    return risk_thresholds_without(
        losses, _STEPS, curves.sum(axis=0), patients=len(curves), risk=alpha
    )


def _scores(probabilities: Floats) -> Floats:
    if not np.isfinite(probabilities).all():
        raise SitecalError("a pixel's probability is not finite; check the image and the model")
    return 1 - np.asarray(probabilities, dtype=np.float64)


def _check(curves: Floats) -> None:
    is_table = curves.ndim == 2 and curves.shape[1] == BINS
    if not (is_table and (np.diff(curves, prepend=1) <= 0).all() and not curves[:, -1].any()):
        raise SitecalError(
            f"each patient's missed share must fall from at most 1 to 0 over the {BINS} mask "
            "thresholds; make the curves with miss_curves"
        )
