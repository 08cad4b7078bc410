"""Adapting again in daily use, on the latest arrivals who will never calibrate."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from sitecal_client.adaptation.patients import FEWEST_TO_ADAPT
from sitecal_client.adaptation.site import adapt_site, why_not
from sitecal_client.daily.at_hand import AtHand
from sitecal_client.daily.pool import is_watchable, undiagnosed_arrivals
from sitecal_client.daily.store import Store
from sitecal_client.folder import SiteFolder
from sitecal_client.patients import Patients
from sitecal_client.release.basis import Basis
from sitecal_client.release.pipeline import Pipeline, load_pipeline, save_pipeline
from sitecal_client.release.release import Release
from sitecal_client.release.scoring import score_patients
from sitecal_client.release.usage import save_readapted_usage
from sitecal_shared.conformal.patients import UNLABELLED, Scores
from sitecal_shared.conformal.tuning import Tuning, settle
from sitecal_shared.errors import SitecalError
from sitecal_shared.results import AdaptationOutcome
from sitecal_shared.roles import AdaptationVerdict
from sitecal_shared.seeds import derived_seed
from sitecal_shared.study import Study


@dataclass(frozen=True)
class Readapted:
    outcome: AdaptationOutcome
    pipeline: Pipeline | None  # None unless the guard applied it
    seen: Mapping[str, list[str]]  # patients, with their slides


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


def readapt(store: Store, release: Release, at_hand: AtHand, labelled: Basis) -> Readapted:
    """`labelled` are audited patients who will not calibrate."""
    study, source = release.manifest.study_to_predict, unadapted(release.pipeline)
    with store.reading() as connection:
        unlabelled = undiagnosed_arrivals(connection)
    labels = dict(zip(labelled.patients, labelled.scores.labels, strict=True))
    with at_hand.gathered(*at_hand.arrived([*labels, *unlabelled])) as patients:
        if patients is None or len(patients.cohort) < FEWEST_TO_ADAPT:
            raise SitecalError(
                f"Adapting needs the features of {FEWEST_TO_ADAPT} patients who arrived since any "
                "drift alarm and are neither audited nor diagnosed, since those calibrate. There "
                f"are {len(patients.cohort) if patients else 0}. Wait for more, or give up some "
                "diagnosed ones: sitecal site recalibrate --adapt --labelled 10"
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
        seen = dict(zip(patients.cohort.patients, map(list, patients.cohort.slides), strict=True))
        if adapted.outcome.verdict is not AdaptationVerdict.APPLIED:
            return Readapted(adapted.outcome, None, seen)
        scores = score_patients(adapted.pipeline, study, patients, rows, store.folder.split_key())
    tuning = _retuned(source.tuning, scores, study)
    pipeline = replace(adapted.pipeline, tuning=tuning, replaced={"bias": source.bias})
    return Readapted(adapted.outcome, pipeline, seen)


def freeze(folder: SiteFolder, parent: Release, readapted: Readapted) -> Release:
    """Still with its parent's calibration: it is for scoring the patients who give it its own."""
    assert readapted.pipeline
    digest = save_pipeline(folder.pipelines, readapted.pipeline)
    usage = folder.usage(parent.manifest.pipeline_sha256)
    save_readapted_usage(folder.usage(digest), usage, readapted.seen)
    manifest = parent.manifest.model_copy(update={"pipeline_sha256": digest})
    return Release(manifest.name, manifest, load_pipeline(folder.pipelines, digest))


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
