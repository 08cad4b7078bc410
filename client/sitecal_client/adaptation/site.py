"""Adapt a pipeline to one site's patients, and let the guard judge the result."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sitecal_client.adaptation.chance import chance_of_gain
from sitecal_client.adaptation.patients import FEWEST_TO_ADAPT
from sitecal_client.adaptation.sample import Sample
from sitecal_client.cases.cohort import Cohort
from sitecal_client.patients import Patients
from sitecal_client.pixels import adapting, shift
from sitecal_client.release.pipeline import Pipeline
from sitecal_client.release.scoring import pipeline_task
from sitecal_client.segmentation.scoring import brier_losses
from sitecal_client.segmentation.task import MaskTask
from sitecal_client.training.task import Standardiser, Task
from sitecal_shared.arrays import Flags, Floats, Ints
from sitecal_shared.conformal.patients import UNLABELLED
from sitecal_shared.guard import (
    Evidence,
    judge_by_labels,
    judge_new_images,
    judge_newcomer,
    not_adapted,
)
from sitecal_shared.results import AdaptationOutcome
from sitecal_shared.roles import AdaptationVerdict
from sitecal_shared.settings.adaptation import METHODS, AdaptationSettings

# More would cost time and tell nothing new.
MOST_TO_ADAPT = 2000
# In usual distances from the site's median. Real patients reach about half of this.
FARTHEST = 3


@dataclass(frozen=True)
class Adapted:
    candidate: Pipeline  # whatever the guard says
    pipeline: Pipeline  # the candidate if it was applied, and otherwise the source
    outcome: AdaptationOutcome


def adapt_site(
    source: Pipeline,
    patients: Patients,
    settings: AdaptationSettings,
    *,
    unlabelled: Ints,
    labelled: Ints,
    seed: int,
) -> Adapted:
    """For patients whose style is new to the model. None of them may go on to calibrate.

    `source` is a pipeline that has not been adapted. Labels are read for `labelled` alone.
    """
    if reason := why_not(source, settings, len(unlabelled) + len(labelled)):
        return Adapted(source, source, reason)
    task, method = pipeline_task(source, patients), _method(source, settings)
    cohort, even = patients.cohort, np.ones(len(source.classes))
    labels = cohort.labels
    labelled = labelled[labels[labelled] >= 0]
    rows = np.r_[labelled, _at_most(unlabelled, seed)]
    if not source.model.backbone:
        rows = rows[_typical(Standardiser(source.mean, source.scale)(patients.means[rows]))]
    blind = _sample(source, patients, task, rows, np.full(len(rows), UNLABELLED), seed)
    if source.model.backbone:
        candidate = method(blind, settings)
        evidence = _evidence(blind, candidate, labelled, cohort, even)
        if source.model.segments:
            return _judged(source, candidate, judge_by_labels(evidence))
        chance = shift.chance_of_style(blind, cohort.owners[rows])
        return _judged(source, candidate, judge_new_images(evidence, chance=chance))

    def knowing(told: Ints) -> Sample:
        return replace(blind, labels=np.where(np.isin(rows, told), labels[rows], UNLABELLED))

    # Each half of the labels judges a fit that has seen only the other half.
    side = np.unique(cohort.owners[labelled], return_inverse=True)[1] % 2
    evidence, halves = Evidence(), (labelled[side == 0], labelled[side == 1])
    for told, tried in (halves, halves[::-1]):
        if len(tried):
            evidence += _evidence(blind, method(knowing(told), settings), tried, cohort, even)
    sample = knowing(labelled)
    candidate = method(sample, settings)
    after = candidate.probabilities(task, rows)
    outcome = judge_newcomer(evidence, chance=chance_of_gain(sample, after))
    if outcome.verdict is AdaptationVerdict.APPLIED:
        account = f"{outcome.reason} {_effects(sample, after, settings)}"
        outcome = outcome.model_copy(update={"reason": account})
    return _judged(source, candidate, outcome)


def _effects(sample: Sample, after: Floats, settings: AdaptationSettings) -> str:
    changed = int((sample.unadapted.argmax(axis=1) != after.argmax(axis=1)).sum())
    uses_mix = settings.method == "causal" and settings.class_mix and sample.source.model.local_bias
    remedy = "; adaptation.class_mix = false lessens that" if uses_mix else ""
    return (
        f"It changed the likeliest label of {changed:,} of the {len(after):,} cases that it was "
        "fitted on. This release refers their patients, since the guarantee does not cover them. "
        f"Rare classes may lose sensitivity{remedy}."
    )


def _judged(source: Pipeline, candidate: Pipeline, outcome: AdaptationOutcome) -> Adapted:
    applied = outcome.verdict is AdaptationVerdict.APPLIED
    return Adapted(candidate, candidate if applied else source, outcome)


def member_candidate(
    source: Pipeline,
    patients: Patients,
    settings: AdaptationSettings,
    *,
    task: Task,
    training: Ints,
    tuning: Ints,
    class_weights: Floats,
    seed: int,
) -> tuple[Pipeline, Evidence]:
    """For a site that trained the model: fitted on those patients, and tried on its tuning ones."""
    rows, labels = _at_most(training, seed), patients.cohort.labels
    sample = replace(_sample(source, patients, task, rows, labels[rows], seed), trained_here=True)
    candidate = _method(source, settings)(sample, settings)
    return candidate, _evidence(sample, candidate, tuning, patients.cohort, class_weights)


def why_not(
    source: Pipeline, settings: AdaptationSettings, patients: int
) -> AdaptationOutcome | None:
    if settings.method == "none":
        return not_adapted(AdaptationVerdict.OFF, "The study does not adapt.")
    if patients < FEWEST_TO_ADAPT:
        reason = "This site has too few patients to adapt on, apart from those who calibrate."
    elif not source.style:
        reason = "Adapting takes a model trained on two classes of 11 patients or more."
    else:
        return None
    return not_adapted(AdaptationVerdict.UNAVAILABLE, reason)


def _method(
    source: Pipeline, settings: AdaptationSettings
) -> Callable[[Sample, AdaptationSettings], Pipeline]:
    if source.model.backbone:
        return adapting.adapt
    method: Callable[..., Pipeline] = METHODS[settings.method].load("sitecal_client.adaptation")
    return method


def _at_most(rows: Ints, seed: int) -> Ints:
    return np.sort(np.random.default_rng(seed).permutation(rows)[:MOST_TO_ADAPT])


def _typical(means: Floats) -> Flags:
    """One corrupt bag would otherwise drag the site's mean, and everyone's prediction with it."""
    distances = np.linalg.norm(means - np.median(means, axis=0), axis=1)
    usual = max(np.median(distances), np.sqrt(means.shape[1]))
    return np.asarray(distances <= FARTHEST * usual)


def _sample(
    source: Pipeline, patients: Patients, task: Task, rows: Ints, labels: Ints, seed: int
) -> Sample:
    means = Standardiser(source.mean, source.scale)(patients.means[rows])
    return Sample(source, task, rows, means, labels, trained_here=False, seed=seed)


def _evidence(
    sample: Sample, candidate: Pipeline, rows: Ints, cohort: Cohort, class_weights: Floats
) -> Evidence:
    if isinstance(task := sample.task, MaskTask):
        before, after = (brier_losses(task, one, rows) for one in (sample.source, candidate))
        return Evidence.of_falls(before - after)
    before, after = (one.probabilities(sample.task, rows) for one in (sample.source, candidate))
    return Evidence.of(before, after, cohort.labels[rows], class_weights, cohort.owners[rows])
