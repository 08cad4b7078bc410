"""Opening a study: read the cases, choose a role, and exchange signed keys."""

import hashlib

import pandas as pd

from sitecal_client.adaptation.patients import adaptation_patients
from sitecal_client.bags.features import FeatureSource, open_features
from sitecal_client.cases.cohort import build_cohort
from sitecal_client.cases.export import write_csv
from sitecal_client.cases.splits import assign_splits
from sitecal_client.cases.table import read_cases
from sitecal_client.folder import SiteFolder, SiteSettings
from sitecal_client.models.head import build_head
from sitecal_client.models.weights import flat_weights
from sitecal_client.patients import gather_patients
from sitecal_client.stages.session import Session
from sitecal_shared.conformal.ranks import fewest_patients
from sitecal_shared.errors import listing
from sitecal_shared.identity.roster import Roster, load_identity
from sitecal_shared.metrics.rates import size_band
from sitecal_shared.protocol.faults import Fault, Refusal
from sitecal_shared.protocol.masking import Masker
from sitecal_shared.protocol.membership import Member, SignedMember
from sitecal_shared.protocol.statuses import Done, Joined
from sitecal_shared.protocol.step import Dimensions
from sitecal_shared.protocol.steps import Check, Introduce


def open_session(
    folder: SiteFolder,
    settings: SiteSettings,
    step: Check,
    *,
    job: str,
    features: FeatureSource | None,
) -> Session:
    study, key = step.study, folder.split_key()
    frame = read_cases(
        folder.root / settings.cases,
        slides=folder.root / settings.slides if settings.slides else None,
        columns=settings.columns,
        groups=list(study.groups),
    )
    patients = gather_patients(
        build_cohort(frame, study, words=settings.words),
        features or open_features(folder.root / settings.features),
        settings,
        store_folder=folder.bags,
    )
    assignment = assign_splits(
        patients.cohort,
        key=key,
        fewest_to_calibrate=fewest_patients(study.calibration),
        role=settings.role,
    )
    splits = pd.DataFrame({"patient": patients.cohort.patients, "split": assignment.splits})
    write_csv(splits, folder.root / "splits.csv")
    if patients.missing_slides:
        write_csv(pd.DataFrame({"slide": patients.missing_slides}), folder.root / "missing.csv")
    width = patients.store.width
    head = build_head(study.model, width=width, classes=len(study.classes), seed=0)
    return Session(
        name=settings.name,
        folder=folder,
        job=job,
        seed=step.seed,
        dimensions=Dimensions(study, width, len(flat_weights(head))),
        patients=patients,
        assignment=assignment,
        adapts_on=adaptation_patients(patients.cohort, assignment, key),
        smallest_cohort=settings.policy.smallest_cohort,
        masker=Masker(settings.name),
    )


def joined(session: Session) -> Joined:
    member = _own_member(session)
    statement = _statement(session, session.folder.roster(), member)
    signature = load_identity(session.folder.identity).sign(statement)
    return Joined(
        role=session.assignment.role,
        size=size_band(len(session.labels)),
        space=session.patients.store.record.space,
        weights=session.dimensions.weights,
        signed=SignedMember(member=member, signature=signature.hex()),
    )


def introduce(session: Session, step: Introduce) -> Done:
    roster = session.folder.roster()
    members = [signed.member for signed in step.members]
    names = sorted(member.site for member in members)
    if names != sorted(roster.identities) or _own_member(session) not in members:
        raise Refusal(
            Fault.KEYS,
            f"The coordinator introduced {listing(names)}, but the pinned roster has "
            f"{listing(sorted(roster.identities))}. Compare rosters with the other sites.",
        )
    for signed in step.members:
        site = signed.member.site
        if not roster.verifies(site, _statement(session, roster, signed.member), signed.signature):
            raise Refusal(
                Fault.KEYS,
                f"The masking key of {site!r} is not signed by its identity in the pinned roster, "
                "for this study. Contact that site directly before going on.",
            )
    session.masker.meet(step.members)
    session.members = members
    return Done()


def _own_member(session: Session) -> Member:
    return Member(
        site=session.name,
        masking_key=session.masker.public_key,
        holdings=tuple(holding for holding, rows in session.held.items() if len(rows)),
        smallest_cohort=session.smallest_cohort,
    )


def _statement(session: Session, roster: Roster, member: Member) -> bytes:
    study = hashlib.sha256(session.study.model_dump_json().encode()).hexdigest()
    return member.statement(job=session.job, roster=roster.digest, study=study)
