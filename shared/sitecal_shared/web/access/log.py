"""Who did what, to what, and when. The database refuses to change or delete an entry."""

from datetime import datetime

from sqlalchemy import Connection, func, insert, select

from sitecal_shared.record import Record
from sitecal_shared.web.access.database import AccessDatabase
from sitecal_shared.web.access.tables import log
from sitecal_shared.web.paging import Paging


class LogEntry(Record):
    number: int
    time: datetime
    who: str
    action: str
    target: str


class LogPage(Record):
    entries: tuple[LogEntry, ...]
    paging: Paging


class AccessLog:
    def __init__(self, database: AccessDatabase) -> None:
        self._database = database

    def record(self, who: str, action: str, target: str = "") -> None:
        with self._database.writing() as connection:
            append(connection, self._database.now(), who, action, target)

    def page(self, number: int = 1) -> LogPage:
        """Newest first. Entries are numbered without gaps, so no page has to count or skip."""
        with self._database.reading() as connection:
            paging = Paging.of(number, total=connection.scalar(select(func.max(log.c.number))) or 0)
            rows = connection.execute(
                select(log)
                .where(log.c.number <= paging.total - paging.offset)
                .order_by(log.c.number.desc())
                .limit(paging.size)
            )
            return LogPage(entries=tuple(LogEntry(**row) for row in rows.mappings()), paging=paging)


def append(connection: Connection, time: float, who: str, action: str, target: str = "") -> None:
    """For an entry that must stand or fall with a change to the same database."""
    connection.execute(insert(log).values(time=time, who=who, action=action, target=target))
