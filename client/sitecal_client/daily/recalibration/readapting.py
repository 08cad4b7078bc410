"""Adapting again in daily use, on the latest arrivals who will never calibrate."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from sitecal_client.adaptation.patients import FEWEST_TO_ADAPT
from sitecal_client.adaptation.site import adapt_site, why_not
from sitecal_client.daily.recalibration.anchor import (
    anchor_of,
    far_move,
    has_fresh_adapter,
    labels_favour,
    to_stay_near,
)
from sitecal_client.daily.recalibration.at_hand import AtHand
from sitecal_client.daily.recalibration.pool import Pool, is_watchable, undiagnosed_arrivals
from sitecal_client.daily.recalibration.trial import Trial, try_adapter
from sitecal_client.daily.store import Store
from sitecal_client.folder import SiteFolder
from sitecal_client.patients import Patients
from sitecal_client.release.basis import Basis
from sitecal_client.release.pipeline import Pipeline, load_pipeline, save_pipeline
from sitecal_client.release.release import Release
from sitecal_client.release.scoring import pipeline_task, score_patients
from sitecal_client.release.usage import save_readapted_usage
from sitecal_shared.conformal.patients import UNLABELLED, Scores
from sitecal_shared.conformal.tuning import Tuning, settle
from sitecal_shared.errors import SitecalError
from sitecal_shared.guard import FEWEST_TO_DECIDE_ALONE
from sitecal_shared.results import AdaptationOutcome
from sitecal_shared.roles import AdaptationVerdict
from sitecal_shared.seeds import derived_seed
from sitecal_shared.study import Study

_UNPROVEN = "no labels show that so large a move is right"


@dataclass(frozen=True)
class Readapted:
    outcome: AdaptationOutcome
    pipeline: Pipeline | None  # None unless the guard applied it
    seen: Mapping[str, Mapping[str, str]]  # patients, with each slide's digest
    anchor: str | None = None  # the pipeline that it had to stay near, if any
    awaits_operator: bool = False  # who could have it tried
    trial: Trial | None = None

    @property
    def judges(self) -> tuple[str, ...]:
        return self.trial.judges if self.trial else ()


def unadapted(pipeline: Pipeline) -> Pipeline:
    """Each adapter starts from here, so it rests on its own patients and errors cannot pile up."""
    bias = pipeline.replaced.get("bias", pipeline.bias)
    return replace(pipeline, adapter={}, replaced={}, bias=bias)


def require_adaptable(release: Release) -> None:
    study = release.manifest.study
    if not is_watchable(study):
        raise SitecalError(
            "Adapting again learns from watched patients, and this kind of release cannot watch. "
            "Recalibrate without it."
        )
    if why := why_not(release.pipeline, study.adaptation, FEWEST_TO_ADAPT):
        raise SitecalError(f"This release cannot adapt. {why.reason} Recalibrate without it.")


def readapt(
    store: Store, release: Release, pool: Pool, labelled: Basis, *, online: bool = False
) -> Readapted:
    """`labelled` are audited patients who will not calibrate. Of `pool`, no score is read."""
    folder, at_hand = store.folder, AtHand(store, release)
    study, source = release.manifest.study.for_new_patients, unadapted(release.pipeline)
    with store.reading() as connection:
        unlabelled = undiagnosed_arrivals(connection)
    labels = dict(zip(labelled.patients, labelled.scores.labels, strict=True))
    with at_hand.gathered(*at_hand.arrived([*labels, *unlabelled])) as patients:
        if patients is None or len(patients.cohort) < FEWEST_TO_ADAPT:
            raise SitecalError(
                f"Adapting needs the features of {FEWEST_TO_ADAPT} patients who arrived since any "
                "drift alarm and are neither audited nor diagnosed, since those calibrate. There "
                f"are {len(patients.cohort) if patients else 0}. Wait for more. "
                + how_to_give_labels(pool)
            )
        patients, rows = _with_labels(patients, labels), np.arange(len(patients.cohort))
        told = patients.cohort.labels >= 0
        adapted = adapt_site(
            source,
            patients,
            study.adaptation,
            unlabelled=rows[~told],
            labelled=rows[told],
            seed=derived_seed(0, release.manifest.study_id, "adapt again"),
        )
        seen = {
            patient: {slide: patients.slide_digests[slide] for slide in slides}
            for patient, slides in zip(
                patients.cohort.patients, patients.cohort.slides, strict=True
            )
        }
        if adapted.outcome.verdict is not AdaptationVerdict.APPLIED:
            return Readapted(adapted.outcome, None, seen)
        scores = score_patients(adapted.pipeline, study, patients, rows, folder.split_key())
        is_first = not has_fresh_adapter(folder, release, pool)
        # An operator's first adapter for patients of this kind becomes the anchor.
        anchors = is_first and not online
        near = [release.pipeline] if anchors else to_stay_near(folder, release, pool)
        earlier = [one.probabilities(pipeline_task(one, patients), rows) for one in near]
    unproven = [p for p in earlier if not labels_favour(p, scores.probabilities, scores.labels)]
    moves = (far_move(before, scores.probabilities, study.classes) for before in unproven)
    trial = None
    if move := next(filter(None, moves), None):
        if not anchors:
            outcome = _held_back(adapted.outcome, move, _UNPROVEN)
            return Readapted(outcome, None, seen, awaits_operator=is_first)
        trial = try_adapter(at_hand, release, pool, adapted.pipeline, folder.split_key())
        if trial.objection:
            outcome = _held_back(adapted.outcome, move, trial.objection)
            return Readapted(outcome, None, seen, trial=trial)
    tuning = _retuned(source.tuning, scores, study)
    pipeline = replace(adapted.pipeline, tuning=tuning, replaced={"bias": source.bias})
    anchor = anchor_of(folder, release, pool) if unproven and not anchors else None
    return Readapted(adapted.outcome, pipeline, seen, anchor, trial=trial)


def how_to_give_labels(pool: Pool) -> str:
    command = f"`sitecal site recalibrate --adapt --labelled {FEWEST_TO_DECIDE_ALONE}`"
    if pool.basis.audited.sum() >= FEWEST_TO_DECIDE_ALONE:
        return f"To let diagnosed patients help, run {command}."
    return (
        f"Too few patients are diagnosed to help. Record {FEWEST_TO_DECIDE_ALONE} with "
        f"`sitecal site audit`, and only then run {command}."
    )


def freeze(folder: SiteFolder, parent: Release, readapted: Readapted) -> Release:
    """Still with its parent's calibration: it is for scoring the patients who give it its own."""
    assert readapted.pipeline
    digest = save_pipeline(folder.pipelines, readapted.pipeline)
    usage = folder.usage(parent.manifest.pipeline_sha256)
    shaped_it = {**{judge: {} for judge in readapted.judges}, **readapted.seen}
    save_readapted_usage(folder.usage(digest), usage, shaped_it)
    manifest = parent.manifest.model_copy(update={"pipeline_sha256": digest})
    return Release(manifest.name, manifest, load_pipeline(folder.pipelines, digest))


def _held_back(outcome: AdaptationOutcome, move: str, objection: str) -> AdaptationOutcome:
    reason = f"A new adapter would {move}, and {objection}."
    return outcome.model_copy(update={"verdict": AdaptationVerdict.SHADOW, "reason": reason})


def _with_labels(patients: Patients, labels: Mapping[str, int]) -> Patients:
    codes = np.array([labels.get(name, UNLABELLED) for name in patients.cohort.patients], np.int64)
    return replace(patients, cohort=replace(patients.cohort, labels=codes))


def _retuned(old: Tuning, scores: Scores, study: Study) -> Tuning:
    """The cut-offs that go by confidence, which needs no label. The tuning patients' style may be
    gone, so the adapter's patients stand in for them where they are enough."""
    new = settle(scores, study, calibration_patients=0)
    deferral = old.deferral if new.deferral is None else new.deferral
    return old.model_copy(
        update={"deferral": deferral, "confidences": new.confidences or old.confidences}
    )
