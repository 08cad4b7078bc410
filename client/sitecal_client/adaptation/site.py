"""Adapt a pipeline to one site's patients, and let the guard judge the result."""

from dataclasses import dataclass, replace

import numpy as np

from sitecal_client.adaptation.causal import fit_adapter
from sitecal_client.patients import Patients
from sitecal_client.release.pipeline import Pipeline
from sitecal_client.training.task import BagTask, Standardiser
from sitecal_shared.arrays import Ints
from sitecal_shared.guard import Evidence, judge
from sitecal_shared.results import AdaptationOutcome
from sitecal_shared.roles import AdaptationVerdict
from sitecal_shared.settings.adaptation import AdaptationSettings
from sitecal_shared.style import StyleSpace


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
    federation: Evidence | None = None,
    seed: int,
) -> Adapted:
    """Neither `unlabelled` nor `labelled` may hold a patient who will calibrate."""
    source = replace(source, adapter={})
    if settings.method == "none" or not source.style:
        verdict = AdaptationVerdict.OFF
        off = AdaptationOutcome(
            verdict=verdict, reason="", gain=None, standard_error=None, tuning_patients=0
        )
        return Adapted(source, source, off)
    classes = len(source.classes)
    standardiser = Standardiser(source.mean, source.scale)
    task = BagTask(patients.store, patients.bags, standardiser, model=source.model, classes=classes)
    adapter = fit_adapter(
        task,
        source.head(task),
        unlabelled,
        StyleSpace(**source.style),
        settings,
        temperature=source.temperature,
        bias=source.bias,
        seed=seed,
    )
    candidate = replace(source, adapter=adapter)
    evidence = Evidence.of(
        source.probabilities(task, labelled),
        candidate.probabilities(task, labelled),
        patients.cohort.labels[labelled],
        np.ones(classes),
    )
    outcome = judge(evidence, federation or Evidence(), class_mix_shift=0)
    applied = outcome.verdict is AdaptationVerdict.APPLIED
    return Adapted(candidate, candidate if applied else source, outcome)
