"""What someone who predicts a table by hand should know before trusting its reports."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from scipy.stats import hypergeom

from sitecal_shared.arrays import Flags
from sitecal_shared.conformal.calibration import Calibration
from sitecal_shared.conformal.patients import Decisions, ItemScores, Scores
from sitecal_shared.conformal.phrases import count
from sitecal_shared.names import in_words

# How seldom chance alone may set off the warning of too many failed domain checks.
FALSE_WARNINGS = 0.001


def caveats(
    calibration: Calibration, scores: Scores, decisions: Decisions, new: Flags
) -> Iterator[str]:
    """`new` marks the patients who should be like the calibration patients."""
    rows = scores.one_each(new) if isinstance(scores, ItemScores) else np.flatnonzero(new)
    failed, evidence = int((~decisions.passed[rows]).sum()), calibration.evidence
    before = evidence.patients + evidence.refused
    # Fisher's exact test, on one side.
    chance = hypergeom.sf(failed - 1, before + len(rows), evidence.refused + failed, len(rows))
    if chance < FALSE_WARNINGS:
        yield (
            f"{failed:,} of {len(rows):,} patients failed the domain check, against "
            f"{evidence.refused:,} of {count(before, 'in-domain calibration')}. So this table is "
            "unlike them, and the guarantee may not cover those who passed either: one with "
            "another disease may have been reported. Have the reported cases reviewed."
        )
    own = calibration.guarantee.by_itself()
    reported = (calibration.classes[at] for at in decisions.sets[decisions.reported].argmax(axis=1))
    if bare := Counter(label for label in reported if label not in own):
        labels = in_words([f"{label} ({times:,})" for label, times in bare.most_common()])
        yield (
            f"Reported, but with no guarantee of its own at this site: {labels}. Patients with "
            "such a diagnosis may be missed more often than the overall guarantee allows."
        )
