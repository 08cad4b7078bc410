"""Set the site's thresholds, measure them, and publish its release."""

from datetime import UTC, datetime
from typing import Any, get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sitecal_client.cases.export import write_csv
from sitecal_client.daily.drift import is_suspended
from sitecal_client.release.basis import Basis
from sitecal_client.release.manifest import Issue, Manifest, Measured
from sitecal_client.release.release import Release, adopt_if_successor, publish_release
from sitecal_client.stages.deciders import decider
from sitecal_client.stages.rules import CalibrationData
from sitecal_client.stages.session import Session, earlier
from sitecal_client.uncertainty.availability import caveats
from sitecal_shared.arrays import Flags
from sitecal_shared.conformal.federation import score_histograms
from sitecal_shared.conformal.ranks import fewest_patients
from sitecal_shared.metrics.verdicts import group_verdicts
from sitecal_shared.protocol import steps
from sitecal_shared.protocol.faults import Fault, Refusal
from sitecal_shared.protocol.membership import Holding
from sitecal_shared.protocol.statuses import Calibrated
from sitecal_shared.results import Figure, SiteResults, public_figures
from sitecal_shared.roles import Split
from sitecal_shared.storage.atomic import published, write_bytes
from sitecal_shared.storage.documents import save_document


def histograms(session: Session, step: steps.ScoreHistograms) -> dict[str, ArrayLike]:
    frozen = earlier(session.frozen)
    scores = frozen.scores.take(session.among_frozen(Holding.CALIBRATION))
    gate = frozen.pipeline.tuning.gate
    return {"histograms": score_histograms(scores, session.study, gate=gate)}


def calibrate(session: Session, step: steps.Calibrate) -> Calibrated:
    frozen, study = earlier(session.frozen), session.study
    if session.tables or set(step.floors) != set(study.calibration.alphas):
        raise Refusal(Fault.ORDER, "The coordinator asked for a second or a different calibration.")
    data = CalibrationData(
        scores=frozen.scores,
        calibrates=_calibrates(session),
        contributed=session.name in session.cohort(Holding.CALIBRATION),
        floors=step.floors,
        tuning=frozen.pipeline.tuning,
    )
    decided = decider(session).decide(session, data)
    calibration, session.tables = decided.calibration, decided.tables
    manifest = Manifest(
        site=session.name,
        study_id=session.proposal.id,
        study=study,
        sites=tuple(session.proposal.sites),
        pipeline_sha256=frozen.digest,
        calibration=calibration,
        floors=tuple(step.floors[alpha] for alpha in sorted(step.floors)),
    )
    release = Release(manifest.name, manifest, frozen.pipeline)
    results = _results(session, release, decided.measured)
    _publish(session, release, data, results)
    _save(session, decided.predictions(release), results)
    held_out, named = session.tables[Holding.HELD_OUT], session.policy.named_figures
    cell = session.policy.smallest_cell
    return Calibrated(
        adaptation=frozen.adaptation.verdict,
        # Of the calibration alone: an alarm leaves only as the drift status, which policy governs.
        guaranteed=calibration.guarantee.holds,
        figures=public_figures(held_out, named=named, smallest_cell=cell),
        fairness=group_verdicts(held_out, study, smallest_cell=cell) if "fairness" in named else (),
        withheld_by_policy=tuple(figure for figure in get_args(Figure) if figure not in named),
    )


def tables(session: Session, step: steps.Evaluate) -> dict[str, ArrayLike]:
    return dict(earlier(session.tables.get(step.needs)))


def _publish(
    session: Session, release: Release, data: CalibrationData, results: SiteResults
) -> None:
    folder, patients, frozen = session.folder, session.patients, earlier(session.frozen)
    basis = Basis.of(
        patients.ids(frozen.rows[data.calibrates]),
        data.scores.take(data.calibrates),
        audited=False,
        contributed=bool(data.contributed),
    )
    issue = Issue(
        time=datetime.now(UTC),
        origin=" ".join(
            [
                f"Calibrated in study {session.proposal.id}.",
                *_advice(session, release),
                *caveats(session.study, frozen.pipeline.posterior),
            ]
        ),
        adaptation=frozen.adaptation,
        has_patient_ids=patients.cohort.has_patient_ids,
        held_out=Measured.of(results.held_out),
        test=Measured.of(results.test) if results.test else None,
    )
    publish_release(folder, release, issue, basis)
    adopt_if_successor(folder, release.manifest)


def _save(session: Session, predictions: pd.DataFrame, results: SiteResults) -> None:
    own = session.own_folder
    write_csv(predictions, own.predictions)
    save_document(own.results, results)
    for holding, own_tables in session.tables.items():
        with published(own.tables(holding)) as draft, draft.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, **own_tables)
    for path in (own.predictions, own.splits, own.results):
        write_bytes(session.folder.root / path.name, path.read_bytes())


def _calibrates(session: Session) -> Flags:
    """A site with too few labels is counted all the same, to be told how many more it needs."""
    held_out = session.held[Holding.HELD_OUT]
    labelled = session.patients.cohort.count(held_out[session.labels[held_out] >= 0])
    too_few = labelled < fewest_patients(session.study.calibration)
    return session.among_frozen(Holding.HELD_OUT if too_few else Holding.CALIBRATION)


def _advice(session: Session, release: Release) -> list[str]:
    """What stands between this site and a guarantee, where the calibration cannot know it."""
    if is_suspended(session.folder, release.manifest):
        return [
            "A drift alarm came after its patients, so it is suspended until it is recalibrated."
        ]
    return decider(session).advice(session, release)


def _results(session: Session, release: Release, measured: dict[str, Any]) -> SiteResults:
    study, patients = session.study, session.patients
    guarantee = release.manifest.calibration.guarantee
    limits = caveats(study, release.pipeline.posterior)
    return SiteResults(
        name=session.name,
        role=session.assignment.role,
        release=release.name,
        patients={split: patients.cohort.count(session.rows(split)) for split in Split},
        missing_slides=len(patients.missing_slides),
        patients_without_features=len(patients.without_features),
        has_patient_ids=patients.cohort.has_patient_ids,
        temperature=release.pipeline.temperature,
        adaptation=earlier(session.frozen).adaptation,
        guarantee=guarantee.model_copy(
            update={"notes": (*_advice(session, release), *guarantee.notes, *limits)}
        ),
        **measured,
    )
