"""How much each calibration patient moves the results of others, read from the splits themselves.

This is the infinitesimal jackknife for an average over subsamples. Without it, intervals would
treat the thresholds as known, though a few patients set each one. Arrays end in an axis of
patients or of splits, and any axes before it list the totals that are moved.
"""

from collections.abc import Sequence

import numpy as np

from sitecal_shared.arrays import Flags, Floats
from sitecal_shared.metrics.weights import ratio


def usual_outcomes(calibrates: Flags, by_patient: Floats) -> Floats:
    """Each patient's mean, over the splits that tested them."""
    return np.nan_to_num(ratio(by_patient, (~calibrates).sum(axis=0)))


def due_to_thresholds(calibrates: Flags, usual: Floats, by_split: Floats) -> Floats:
    """Each split's totals, less what its test patients usually give."""
    moved = by_split - usual @ (~calibrates).T.astype(np.float64)
    return np.asarray(moved - moved.mean(axis=-1, keepdims=True))


def pulls(masks: Sequence[Flags], misses: Sequence[Floats], moved: Floats) -> Floats:
    """What each patient of these sites, by calibrating, adds to the totals over all splits.

    With more patients than splits, that is mostly noise. A threshold rises with the patients whom
    it usually `misses`, so that part is kept, and the rest is shrunk by the noise expected in it.
    """
    chosen, trend = (np.hstack(part) for part in zip(*map(_centred, masks, misses), strict=True))
    raw = moved @ chosen
    explained = np.nan_to_num(ratio(raw @ trend, trend @ trend))[..., None] * trend
    rest = raw - explained
    noise = np.square(moved) @ np.square(chosen).sum(axis=1)
    signal = 1 - np.nan_to_num(ratio(noise, np.square(rest).sum(axis=-1)))
    return np.asarray(explained + np.sqrt(signal.clip(min=0))[..., None] * rest)


def _centred(calibrates: Flags, misses: Floats) -> tuple[Floats, Floats]:
    """Both are zero for a patient who always or never calibrates."""
    often = calibrates.mean(axis=0)
    varies = (often > 0) & (often < 1)
    if not varies.any():
        return np.zeros(calibrates.shape), np.zeros(len(often))
    chosen = (calibrates - often) / (1 - often[varies].mean())
    return chosen, (misses - misses[varies].mean()) * varies
