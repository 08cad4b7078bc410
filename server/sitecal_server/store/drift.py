"""What each site last said of drift under a finished study's model."""

from datetime import UTC, datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from sitecal_server.store.records import State
from sitecal_server.store.tables import DriftRow, Entry
from sitecal_shared.record import Record
from sitecal_shared.roles import DriftStatus


class DriftReport(Record):
    status: DriftStatus
    answered: datetime


def drift_reports(session: Session, study_id: str) -> dict[str, DriftReport]:
    rows = session.scalars(select(DriftRow).where(DriftRow.study_id == study_id))
    return {row.site: DriftReport(status=row.status, answered=row.answered) for row in rows}


def save_drift(session: Session, study_id: str, site: str, status: DriftStatus) -> None:
    """Unless the study was deleted while the site answered."""
    if session.scalar(select(Entry.number).where(Entry.study_id == study_id)) is not None:
        now = datetime.now(UTC)
        session.merge(DriftRow(study_id=study_id, site=site, status=status, answered=now))


def sites_with_a_model(session: Session) -> list[tuple[str, str]]:
    """Each finished study's id with each of its sites, the newest study first."""
    finished = select(Entry.proposal).where(Entry.state == State.FINISHED)
    proposals = session.scalars(finished.order_by(Entry.number.desc()))
    return [(proposal.id, site) for proposal in proposals for site in proposal.sites]
