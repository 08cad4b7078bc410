"""How well a score ranks positive patients above the rest, under weights (patients × draws)."""

import numpy as np

from sitecal_shared.arrays import Flags, Floats
from sitecal_shared.metrics.weights import group_sums, ratio

RANKING = ("auroc", "auprc", "sensitivity_at_90_specificity")
_FALSE_POSITIVE_RATE = 0.1 + 1e-12  # so that exactly one in ten is allowed


def ranking_metrics(
    score: Floats, positive: Flags, weights: Floats, *, total: Floats | None = None
) -> dict[str, Floats]:
    """AUROC (ties count half), average precision, and the best sensitivity at 90% specificity.

    NaN without both kinds of patient. `total`, the weights' sum, saves adding them up again.
    """
    if positive.all() or not positive.any():
        return {name: np.full(weights.shape[1], np.nan) for name in RANKING}
    # The curves rise only at positive patients' scores, and most others lie below them all.
    cuts = np.unique(-score[positive])
    cut = np.searchsorted(cuts, -score)
    within = cut < len(cuts)
    tied = within & (cuts[cut.clip(max=len(cuts) - 1)] == -score)
    kind = np.where(positive, 0, np.where(tied, 1, 2))
    sums = group_sums(np.where(within, kind * len(cuts) + cut, -1), 3 * len(cuts), weights)
    gained, level, above = sums.reshape(3, len(cuts), -1)
    true, false = gained.cumsum(axis=0), (level + above).cumsum(axis=0)
    positives = true[-1]
    negatives = (weights.sum(axis=0) if total is None else total) - positives
    misranked = np.einsum("ij,ij->j", gained, false - level / 2)
    precision = true / np.maximum(true + false, np.finfo(np.float64).tiny)
    allowed = false <= _FALSE_POSITIVE_RATE * negatives
    return {
        "auroc": (1 - ratio(misranked, positives * negatives)).clip(min=0),
        "auprc": ratio(np.einsum("ij,ij->j", gained, precision), positives).clip(max=1),
        "sensitivity_at_90_specificity": ratio((true * allowed).max(axis=0), positives),
    }
