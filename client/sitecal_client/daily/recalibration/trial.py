"""Trying an operator's first adapter on diagnosed patients, who then do not calibrate.

Whether there is a trial depends on the adapter's own patients, and who is in it on a keyed hash.
So the patients who are left have had no say in the pipeline that they calibrate.
"""

from dataclasses import dataclass, replace

import numpy as np

from sitecal_client.cases.splits import keyed_uniform
from sitecal_client.daily.recalibration.at_hand import AtHand
from sitecal_client.daily.recalibration.pool import Pool
from sitecal_client.release.pipeline import Pipeline
from sitecal_client.release.release import Release
from sitecal_shared.guard import FEWEST_TO_DECIDE_ALONE, Evidence

MOST_JUDGES = 20


@dataclass(frozen=True)
class Trial:
    judges: tuple[str, ...] = ()
    objection: str | None = None  # the end of a sentence about the adapter's move


def try_adapter(at_hand: AtHand, release: Release, pool: Pool, new: Pipeline, key: bytes) -> Trial:
    """It passes if the judges' Brier loss falls, both by patient and with classes counted alike."""
    basis = pool.basis
    rank = keyed_uniform(key, list(basis.patients), "trial").argsort().argsort()
    for count in range(min(MOST_JUDGES, len(basis) // 2), FEWEST_TO_DECIDE_ALONE - 1, -1):
        if not pool.without(basis.patients[rank < count]).patients_needed(release.manifest):
            break
    else:
        return Trial(
            objection=f"a trial takes {FEWEST_TO_DECIDE_ALONE} diagnosed patients besides those "
            "who must calibrate"
        )
    judges = basis.take(rank < count)
    before = at_hand.rescored(judges.take(judges.scores.labels >= 0), release)
    after = at_hand.rescored(before, replace(release, pipeline=new))
    if len(after) < max(len(before), FEWEST_TO_DECIDE_ALONE):
        return Trial(objection="too few of the patients drawn for its trial can be used")
    labels = before.scores.labels
    counts = np.maximum(np.bincount(labels, minlength=len(new.classes)), 1)
    # Counted by patient alone, an adapter could give up a rare class and pass.
    helped = all(
        Evidence.of(before.scores.probabilities, after.scores.probabilities, labels, weights).total
        > 0
        for weights in (np.ones(len(counts)), 1 / counts)
    )
    harm = f"it did worse on the {count} diagnosed patients who tried it"
    return Trial(tuple(judges.patients), None if helped else harm)
