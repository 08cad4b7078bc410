"""Who did what. An event is written in the transaction of the change that it describes."""

from datetime import UTC, datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from sitecal_server.store.tables import AuditRow
from sitecal_shared.record import Record

SERVICE = "(service)"  # no account can have this name


class AuditEvent(Record):
    number: int
    time: datetime
    actor: str
    action: str
    study_id: str | None
    detail: str


def record(
    session: Session, actor: str, action: str, study_id: str | None = None, detail: str = ""
) -> None:
    now = datetime.now(UTC)
    session.add(AuditRow(time=now, actor=actor, action=action, study_id=study_id, detail=detail))


def events(session: Session) -> list[AuditEvent]:
    """Oldest first."""
    rows = session.scalars(select(AuditRow).order_by(AuditRow.number))
    return [AuditEvent.model_validate(row, from_attributes=True) for row in rows]
