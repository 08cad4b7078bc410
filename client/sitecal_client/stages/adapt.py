"""Adapt to this site's style, let the guard judge the result, and freeze."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from sitecal_client.adaptation.site import adapt_site, member_candidate, why_not
from sitecal_client.external.splits import note_earlier_patients
from sitecal_client.pixels.shift import style_of
from sitecal_client.release.pipeline import load_pipeline, save_pipeline
from sitecal_client.release.scoring import score_patients
from sitecal_client.release.usage import save_usage
from sitecal_client.stages.deciders import decider
from sitecal_client.stages.session import Candidate, Frozen, Session, earlier
from sitecal_shared.guard import Evidence, judge_member
from sitecal_shared.protocol import steps
from sitecal_shared.protocol.faults import Fault, Refusal
from sitecal_shared.protocol.statuses import Done
from sitecal_shared.results import AdaptationOutcome
from sitecal_shared.roles import AdaptationVerdict, Role, Split


def adapt(session: Session, step: steps.Adapt) -> Done:
    prepared, settings, rows = (
        earlier(session.prepared),
        session.study.adaptation,
        session.adapts_on,
    )
    pixels = session.study.model.backbone
    style = style_of(prepared.counts) if pixels else dict(vars(earlier(session.style)))
    source = session.tuned = replace(earlier(session.tuned), style=style)
    if why_not(source, settings, len(rows)):
        return Done()
    tuning, seed = session.rows(Split.TUNE), session.own_seed("adapt")
    if session.assignment.role is Role.TRAIN:
        pipeline, evidence = member_candidate(
            source,
            session.patients,
            settings,
            task=prepared.task,
            training=rows,
            tuning=tuning,
            class_weights=prepared.class_weights,
            seed=seed,
        )
        session.candidate = Candidate(pipeline, evidence, outcome=None)
    else:
        unlabelled = np.setdiff1d(rows, tuning)
        adapted = adapt_site(
            source, session.patients, settings, unlabelled=unlabelled, labelled=tuning, seed=seed
        )
        session.candidate = Candidate(adapted.candidate, Evidence(), adapted.outcome)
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
    chosen, gate_setters = decider(session).with_cutoffs(session, chosen)
    digest = save_pipeline(folder.pipelines, chosen)
    cohort, shaped_it = session.patients.cohort, session.shaping(outcome)
    save_usage(folder.usage(digest), cohort, session.assignment, shaped_it, gate_setters)
    if session.proposal.model:
        note_earlier_patients(folder.usage(digest), folder, session.proposal.model)

    # Calibration sees the pipeline as it was stored, by the route that prediction takes.
    session.prepared = session.candidate = session.tuned = None
    pipeline = load_pipeline(folder.pipelines, digest)
    rows = session.rows(Split.CALIBRATE, Split.TEST, Split.PREDICT)
    scores = score_patients(pipeline, session.study, session.patients, rows, folder.split_key())
    session.frozen = Frozen(pipeline, digest, outcome, rows, scores)
    return Done()


def _outcome(session: Session, federation: Evidence) -> AdaptationOutcome:
    if candidate := session.candidate:
        return candidate.outcome or judge_member(candidate.evidence, federation)
    return earlier(
        why_not(earlier(session.tuned), session.study.adaptation, len(session.adapts_on))
    )
