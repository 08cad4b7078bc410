"""Opening a study: read the cases and choose a role, or take up both where they were left."""

import hashlib
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd

from sitecal_client.adaptation.patients import adaptation_patients
from sitecal_client.bags.features import FeatureSource
from sitecal_client.cases.cohort import build_cohort
from sitecal_client.cases.copies import refuse_copies
from sitecal_client.cases.export import write_csv
from sitecal_client.cases.splits import Assignment
from sitecal_client.cases.table import read_cases
from sitecal_client.external.locked import as_run_here, locked_pipeline
from sitecal_client.external.splits import marking_earlier_patients, saved_splits, site_splits
from sitecal_client.external.supplied import site_answers
from sitecal_client.folder import SiteFolder, SiteSettings, StudyFolder
from sitecal_client.models.head import build_head
from sitecal_client.patients import Patients, gather_patients, site_cases, site_input
from sitecal_client.setting_aside import ComingSums, with_aside
from sitecal_client.stages.saved import Opened, load_opened
from sitecal_client.stages.session import Session
from sitecal_client.training.placed import require_suited
from sitecal_shared.errors import SitecalError
from sitecal_shared.protocol import wire
from sitecal_shared.protocol.faults import Fault, Refusal
from sitecal_shared.protocol.masking import Masker
from sitecal_shared.protocol.proposal import Proposal
from sitecal_shared.protocol.statuses import MAX_WEIGHTS
from sitecal_shared.protocol.step import Dimensions
from sitecal_shared.protocol.steps import Check
from sitecal_shared.roles import Split
from sitecal_shared.storage.atomic import write_bytes
from sitecal_shared.storage.documents import save_document


def open_session(
    folder: SiteFolder, step: Check, *, job: str, features: FeatureSource | None
) -> Session:
    proposal, settings, key = step.proposal, folder.settings(), folder.split_key()
    study, own = proposal.study, folder.study(proposal.id)
    earlier = _to_resume(own, step)
    frame, patients = _gather(folder, settings, proposal, earlier, features)
    late = earlier.late if earlier else proposal.joining
    assignment = site_splits(
        patients.cohort, study, settings, key, late=late, trains=proposal.trains
    )
    if earlier:
        saved = saved_splits(own)
        aside = set(saved["patient"][saved["split"] == Split.ASIDE])
        assignment = with_aside(assignment, patients.cohort, aside)
    elif not proposal.joining:
        coming = ComingSums(folder, patients.cohort, study, proposal.sites, proposal.trains)
        assignment = coming.hiding_the_forgotten(assignment)
    source, locked, latent = patients.source, None, None
    width, weights = source.record.space.width, 0
    if study.model.locked:
        study, locked = as_run_here(study, source), locked_pipeline(study, source)
    else:
        if not study.model.backbone:
            require_suited(study.model, patients.store)
            refuse_copies(patients.cohort, patients.store.slides, patients.store.means)
        head = build_head(study.model, width=width, classes=len(study.classes), seed=0)
        weights = sum(parameter.numel() for parameter in head.parameters())
        latent = head.pooling.features if study.model.backbone else None
    if weights > MAX_WEIGHTS:
        raise SitecalError(
            f"The study's model trains {weights:,} weights, and the limit is {MAX_WEIGHTS:,}. "
            "Choose a smaller one, or train fewer of its stages."
        )
    dimensions = Dimensions(study, width, weights, latent)
    opened = Opened(
        work=proposal.work,
        late=late,
        missing_slides=patients.missing_slides,
        extraction=source.record,
        data_sha256=_data_digest(patients, assignment),
        request_limit=wire.request_limit(dimensions),
    )
    if earlier:
        _require_unchanged(earlier, opened)
    else:
        _begin(own, opened, frame, patients, assignment)
    return Session(
        name=settings.name,
        folder=folder,
        proposal=proposal,
        policy=settings.policy.in_study(study),
        job=job,
        dimensions=dimensions,
        patients=patients,
        assignment=assignment,
        adapts_on=adaptation_patients(patients.cohort, assignment, key),
        masker=Masker(settings.name),
        tuned=locked,
    )


def _gather(
    folder: SiteFolder,
    settings: SiteSettings,
    proposal: Proposal,
    earlier: Opened | None,
    features: FeatureSource | None,
) -> tuple[pd.DataFrame, Patients]:
    """The case table, and its patients with the source of their scores."""
    study, frame = proposal.study, None
    left_out = earlier.missing_slides if earlier else ()
    if earlier:
        frame = read_cases(
            folder.study(proposal.id).cases,
            groups=list(study.groups),
            items=study.of_items,
            masks=study.model.segments,
        )
    if study.model.locked:
        frame, answers = site_answers(folder, settings, study, frame)
        listed = build_cohort(frame, study, words=settings.words)
        return frame, answers.patients(listed, left_out=left_out)
    if frame is None:
        frame = site_cases(folder, settings, study)
        if proposal.model:
            frame = marking_earlier_patients(frame, folder, settings, proposal.model)
    if study.model.segments:
        from sitecal_client.segmentation.cases import site_regions  # OpenSlide is slow to import

        frame, features = site_regions(folder, settings, study, frame)
    patients = gather_patients(
        build_cohort(frame, study, words=settings.words),
        features or site_input(folder, settings, study.model),
        settings,
        store_folder=folder.bags,
        left_out=left_out,
        model=study.model,
    )
    if proposal.model and not earlier:  # a renamed copy is known only by its values
        frame = _with_digests(frame, patients)
        frame = marking_earlier_patients(frame, folder, settings, proposal.model)
        marked = build_cohort(frame, study, words=settings.words)
        patients = replace(patients, cohort=marked.without_slides(patients.missing_slides))
    return frame, patients


def _with_digests(frame: pd.DataFrame, patients: Patients) -> pd.DataFrame:
    return frame.assign(digest=frame["slide"].map(patients.slide_digests))


def _to_resume(own: StudyFolder, step: Check) -> Opened | None:
    opened = load_opened(own)
    if opened and not step.proposal.continues(opened.work):
        raise Refusal(Fault.CHANGED, f"Study {step.proposal.id} began here with other settings.")
    if step.resuming and opened is None:
        raise Refusal(Fault.LOST, f"This site has no record of study {step.proposal.id}.")
    # A site that may have trained the model keeps its splits, whatever it is told.
    took_part = step.proposal.joining and opened is not None and not opened.late
    return opened if step.resuming or took_part else None


def _data_digest(patients: Patients, assignment: Assignment) -> str:
    everyone = assignment.rows(*set(assignment.splits))
    digest = hashlib.sha256(patients.digest(everyone).encode())
    digest.update(",".join(assignment.splits).encode())
    digest.update(patients.source.summary())
    return digest.hexdigest()


def _require_unchanged(earlier: Opened, now: Opened) -> None:
    if earlier != now:
        what = "; ".join(now.extraction.space.differences(earlier.extraction.space))
        raise Refusal(
            Fault.CHANGED,
            f"This site's features, patients or role have changed since the study began"
            f"{f' ({what})' if what else ''}. Put them back to resume, or ask the coordinator "
            "to submit the study again.",
        )


def _begin(
    own: StudyFolder,
    opened: Opened,
    frame: pd.DataFrame,
    patients: Patients,
    assignment: Assignment,
) -> None:
    own.opened.unlink(missing_ok=True)
    shutil.rmtree(own.rounds, ignore_errors=True)
    write_bytes(own.cases, _with_digests(frame, patients).to_parquet(index=False))
    splits = pd.DataFrame({"patient": patients.cohort.patients, "split": assignment.splits})
    write_csv(patients.cohort.naming_items(splits, np.arange(len(splits))), own.splits)
    own.missing.unlink(missing_ok=True)
    if patients.missing_slides:
        write_csv(pd.DataFrame({"slide": patients.missing_slides}), own.missing)
    save_document(own.opened, opened)
