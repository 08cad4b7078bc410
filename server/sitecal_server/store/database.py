"""Transactions on studies.sqlite, which the service and every command share."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from sitecal_shared.errors import SitecalError
from sitecal_shared.storage.database import open_database

MIGRATIONS = "sitecal_server.store.migrations"


class Unwritable(SitecalError):
    """Nothing of the transaction was saved, and it can be tried again."""


class Store:
    """Rows stay readable after their transaction, as they then were."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.engine = open_database(path, MIGRATIONS)

    def reading(self) -> Session:
        return Session(self.engine.execution_options(read_only=True))

    @contextmanager
    def writing(self) -> Iterator[Session]:
        try:
            with Session(self.engine, expire_on_commit=False) as session, session.begin():
                yield session
        except OperationalError as error:
            raise Unwritable(
                f"Cannot write to {self._path} ({error.orig}). Check that its disk has free space."
            ) from error

    def empty_log(self) -> None:
        """Deleted rows are overwritten in the database, but linger in its write-ahead log."""
        with closing(self.engine.raw_connection()) as connection:
            connection.cursor().execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self.engine.dispose()
