"""Keeping a new adapter near the pipeline that a study or an operator last chose.

The guard compares an adapter with the unadapted model, on an estimate that is sometimes wrong.
Asked after every batch, it would sooner or later pass a bad one.
"""

from collections.abc import Sequence

import numpy as np

from sitecal_client.daily.recalibration.pool import Pool
from sitecal_client.folder import SiteFolder
from sitecal_client.release.manifest import load_issue
from sitecal_client.release.pipeline import Pipeline, load_pipeline
from sitecal_client.release.release import Release
from sitecal_shared.arrays import Floats, Ints
from sitecal_shared.guard import FEWEST_TO_DECIDE_ALONE, Evidence
from sitecal_shared.roles import AdaptationVerdict

MOST_CHANGED = 0.15
# A rare class could vanish within that share. Below this many patients, halving is mere chance.
FEWEST_TO_HALVE = 6


def anchor_of(folder: SiteFolder, release: Release, pool: Pool) -> str:
    """After an alarm, earlier pipelines were chosen for patients of another kind."""
    earlier = None if pool.starts_afresh else load_issue(folder, release.name).lineage.anchor
    return earlier or release.manifest.pipeline_sha256


def has_fresh_adapter(folder: SiteFolder, release: Release, pool: Pool) -> bool:
    """Whether the release was adapted to patients who came after any alarm."""
    issue = load_issue(folder, release.name)
    applied = issue.adaptation.verdict is AdaptationVerdict.APPLIED
    return applied and issue.lineage.adapted_after_alarm == pool.after_alarm


def to_stay_near(folder: SiteFolder, release: Release, pool: Pool) -> list[Pipeline]:
    """The pipeline in use, and the anchor too, so that small steps cannot add up."""
    anchor = anchor_of(folder, release, pool)
    if anchor == release.manifest.pipeline_sha256:
        return [release.pipeline]
    return [release.pipeline, load_pipeline(folder.pipelines, anchor)]


def far_move(before: Floats, after: Floats, classes: Sequence[str]) -> str | None:
    """How the likeliest labels of the adapter's own patients moved, if that is too far."""
    old, new = before.argmax(axis=1), after.argmax(axis=1)
    if (changed := int((old != new).sum())) > MOST_CHANGED * len(old):
        return f"change the likeliest label of {changed:,} of its {len(old):,} patients"
    counts = (np.bincount(labels, minlength=len(classes)) for labels in (old, new))
    for name, was, now in zip(classes, *counts, strict=True):
        if was >= FEWEST_TO_HALVE and 2 * now < was:
            return f"call {now:,} of its patients {name} in place of {was:,}"
    return None


def labels_favour(before: Floats, after: Floats, labels: Ints) -> bool:
    told = labels >= 0
    evidence = Evidence.of(before[told], after[told], labels[told], np.ones(before.shape[1]))
    return evidence.patients >= FEWEST_TO_DECIDE_ALONE and evidence.direction > 0
