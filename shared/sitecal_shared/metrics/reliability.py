"""Whether the most probable class is right as often as its probability says."""

import numpy as np

from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.metrics.detail import FINE_STEPS, Detail
from sitecal_shared.metrics.rates import Rate, nearest
from sitecal_shared.record import Record

CONFIDENCE_BINS = 15


def confidence_bins(confidence: Floats) -> Ints:
    """Of equal width, and closed on the right."""
    bins = np.ceil(confidence * CONFIDENCE_BINS).astype(np.int64) - 1
    return bins.clip(0, CONFIDENCE_BINS - 1)


class ReliabilityBin(Record):
    above: float
    up_to: float
    share: float  # of all patients
    confidence: float  # the mean
    accuracy: Rate


def reliability_bins(table: Ints, confidence: Floats, detail: Detail) -> tuple[ReliabilityBin, ...]:
    patients = table.sum(axis=1)
    everyone = int(patients.sum())
    bins = []
    for run in detail.cells(patients):
        held = int(patients[run].sum())
        if accuracy := detail.rate(table[run, 1].sum(), held):
            bins.append(
                ReliabilityBin(
                    above=run.start / len(table),
                    up_to=run.stop / len(table),
                    share=detail.number(held / everyone, everyone),
                    confidence=detail.number(confidence[run].sum() / held, held),
                    accuracy=accuracy,
                )
            )
    return tuple(bins)


def calibration_error(table: Ints, confidence: Floats, detail: Detail) -> float | None:
    """The expected calibration error (ECE)."""
    if table.sum() < detail.fewest:
        return None
    error = float(np.abs(table[:, 1] - confidence).sum() / table.sum())
    return error if detail.exact else nearest(error, FINE_STEPS)
