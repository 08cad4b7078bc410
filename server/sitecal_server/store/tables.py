"""The tables of studies.sqlite. A change here needs a migration."""

from datetime import UTC, datetime
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import DateTime, Dialect, Enum, Text, TypeDecorator
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from sitecal_server.store.records import Response, Standing, State, Stop
from sitecal_shared.protocol.proposal import Proposal
from sitecal_shared.results import Results
from sitecal_shared.roles import DriftStatus


class Json(TypeDecorator[Any]):
    """Replace such a value to change it: a change in place is not noticed."""

    impl = Text
    cache_ok = True

    def __init__(self, kind: Any) -> None:
        super().__init__()
        self.kind = kind
        self._adapter: TypeAdapter[Any] = TypeAdapter(kind)

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else self._adapter.dump_json(value).decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else self._adapter.validate_json(value)


class Utc(TypeDecorator[datetime]):
    """SQLite keeps no time zone."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class Table(DeclarativeBase):
    pass


class Entry(Table):
    """A place in the queue: a study, or one hospital's late admission to a finished study."""

    __tablename__ = "queue"
    __table_args__ = ({"sqlite_autoincrement": True},)  # a deleted entry's number is never reused

    number: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[str] = mapped_column(index=True)
    proposal: Mapped[Proposal] = mapped_column(Json(Proposal))
    submitted: Mapped[datetime] = mapped_column(Utc)
    submitted_by: Mapped[str]
    state: Mapped[State] = mapped_column(Enum(State), default=State.WAITING)
    # Each decision raises it, and work begun under an earlier revision can no longer be saved.
    revision: Mapped[int] = mapped_column(default=0)
    responses: Mapped[dict[str, Response]] = mapped_column(Json(dict[str, Response]), default=dict)
    standing: Mapped[Standing] = mapped_column(Json(Standing), default=Standing())
    # The sites that have not answered the running step, and since when.
    awaited: Mapped[tuple[str, ...]] = mapped_column(Json(tuple[str, ...]), default=())
    awaited_since: Mapped[datetime | None] = mapped_column(Utc)
    stop: Mapped[Stop | None] = mapped_column(Json(Stop))
    failures: Mapped[int] = mapped_column(default=0)  # stops since the last checkpoint

    def move_to(self, state: State, stop: Stop | None = None) -> None:
        self.state, self.stop, self.awaited, self.awaited_since = state, stop, (), None
        self.revision += 1

    def propose_again(self, proposal: Proposal) -> None:
        self.proposal, self.responses, self.failures = proposal, {}, 0
        self.move_to(State.WAITING)


class CheckpointPart(Table):
    """One field of a study's latest checkpoint. A round rewrites only the fields it changed."""

    __tablename__ = "checkpoints"

    study_id: Mapped[str] = mapped_column(primary_key=True)
    field: Mapped[str] = mapped_column(primary_key=True)
    content: Mapped[str] = mapped_column(Text)


class StudyResults(Table):
    __tablename__ = "results"

    study_id: Mapped[str] = mapped_column(primary_key=True)
    results: Mapped[Results] = mapped_column(Json(Results))


class Sighting(Table):
    """`online` means nothing unless the service is running."""

    __tablename__ = "sightings"

    site: Mapped[str] = mapped_column(primary_key=True)
    online: Mapped[bool] = mapped_column(default=False)
    last_seen: Mapped[datetime | None] = mapped_column(Utc)
    version: Mapped[str | None]


class DriftRow(Table):
    __tablename__ = "drift"

    study_id: Mapped[str] = mapped_column(primary_key=True)
    site: Mapped[str] = mapped_column(primary_key=True)
    status: Mapped[DriftStatus] = mapped_column(Enum(DriftStatus))
    answered: Mapped[datetime] = mapped_column(Utc)


class AuditRow(Table):
    """Triggers refuse to change or delete one."""

    __tablename__ = "audit"

    number: Mapped[int] = mapped_column(primary_key=True)
    time: Mapped[datetime] = mapped_column(Utc)
    actor: Mapped[str]
    action: Mapped[str]
    study_id: Mapped[str | None]
    detail: Mapped[str]
