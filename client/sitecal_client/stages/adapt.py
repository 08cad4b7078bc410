"""Adapt to this site's style, let the guard judge the result, and freeze."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from sitecal_client.adaptation.causal import fit_adapter
from sitecal_client.release.pipeline import load_pipeline, save_pipeline
from sitecal_client.release.scoring import score_patients
from sitecal_client.release.usage import note_gate_setters, save_usage
from sitecal_client.stages.cutoffs import with_cutoffs
from sitecal_client.stages.session import Candidate, Frozen, Session, earlier
from sitecal_shared.guard import Evidence, judge
from sitecal_shared.protocol import steps
from sitecal_shared.protocol.faults import Fault, Refusal
from sitecal_shared.protocol.statuses import Done
from sitecal_shared.results import AdaptationOutcome
from sitecal_shared.roles import AdaptationVerdict, Split
from sitecal_shared.style import StyleSpace


def adapt(session: Session, step: steps.Adapt) -> Done:
    style = {"centre": step.centre, "directions": step.directions, "variances": step.variances}
    session.tuned = replace(earlier(session.tuned), style=style)
    prepared, source, rows = earlier(session.prepared), session.tuned, session.adapts_on
    if session.study.adaptation.method == "none" or not len(rows):
        return Done()
    task = prepared.task
    adapter = fit_adapter(
        task,
        source.head(task),
        rows,
        StyleSpace(step.centre, step.directions, step.variances),
        session.study.adaptation,
        temperature=source.temperature,
        bias=source.bias,
        seed=session.own_seed("adapt"),
    )
    adapted = replace(source, adapter=adapter)
    tuning = session.rows(Split.TUNE)
    evidence = Evidence.of(
        source.probabilities(task, tuning),
        adapted.probabilities(task, tuning),
        session.labels[tuning],
        prepared.class_weights,
    )
    moved = (adapted.probabilities(task, rows) - source.probabilities(task, rows)).mean(axis=0)
    session.candidate = Candidate(adapted, evidence, float(np.abs(moved).sum() / 2))
    return Done()


def guard_evidence(session: Session, step: steps.GuardEvidence) -> dict[str, ArrayLike]:
    return dict(earlier(session.candidate).evidence)


def freeze(session: Session, step: steps.Freeze) -> Done:
    if session.frozen is not None:
        raise Refusal(Fault.ORDER, "The coordinator asked to freeze a frozen pipeline.")
    outcome = _outcome(session, step.evidence)
    applied = outcome.verdict is AdaptationVerdict.APPLIED
    chosen = earlier(session.candidate).pipeline if applied else earlier(session.tuned)
    folder = session.folder
    chosen, gate_setters = with_cutoffs(session, chosen)
    digest = save_pipeline(folder.pipelines, chosen)
    shaped_it = session.rows(Split.TRAIN, Split.TUNE)
    if applied:
        shaped_it = np.union1d(shaped_it, session.adapts_on)
    save_usage(folder.usage(digest), session.patients.cohort, session.assignment, shaped_it)
    note_gate_setters(folder.usage(digest), gate_setters)

    # Calibration sees the pipeline as it was stored, by the route that prediction takes.
    session.prepared = session.candidate = session.tuned = None
    pipeline = load_pipeline(folder.pipelines, digest)
    rows = session.rows(Split.CALIBRATE, Split.TEST, Split.PREDICT)
    scores = score_patients(pipeline, session.study, session.patients, rows, folder.split_key())
    session.frozen = Frozen(pipeline, digest, outcome, rows, scores)
    return Done()


def _outcome(session: Session, federation: Evidence) -> AdaptationOutcome:
    if candidate := session.candidate:
        return judge(candidate.evidence, federation, class_mix_shift=candidate.class_mix_shift)
    verdict = AdaptationVerdict.UNAVAILABLE
    if session.study.adaptation.method == "none":
        verdict, reason = AdaptationVerdict.OFF, "The study does not adapt."
    elif len(session.adapts_on):
        reason = "Learning how sites differ takes two training sites of 11 patients or more."
    else:
        reason = "This site has too few patients to adapt on, apart from those who calibrate."
    return AdaptationOutcome(
        verdict=verdict, reason=reason, gain=None, standard_error=None, tuning_patients=0
    )
