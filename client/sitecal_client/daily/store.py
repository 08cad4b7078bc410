"""A site's daily database."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DatabaseError

from sitecal_client.folder import SiteFolder
from sitecal_shared.errors import SitecalError
from sitecal_shared.storage.database import open_database


def database_file(folder: SiteFolder) -> Path:
    return folder.root / "daily.db"


class Store:
    """Open one and share it: it is safe across threads, and beside other processes."""

    def __init__(self, folder: SiteFolder) -> None:
        self.folder = folder
        self._path = database_file(folder)

    @cached_property
    def _writer(self) -> Engine:
        """Opened at first use, so that a full disk delays its users and stops nothing else."""
        return open_database(self._path, "sitecal_client.daily.migrations")

    @cached_property
    def _reader(self) -> Engine:
        return self._writer.execution_options(read_only=True)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._explained(), self._reader.begin() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self._explained(), self._writer.begin() as connection:
            yield connection

    def scrub(self) -> None:
        """Leave no trace of deleted rows, in the file's free space or in its log."""
        with self._explained(), self._writer.connect() as connection:
            connection.connection.cursor().execute("VACUUM")  # refuses to run in a transaction
            cursor = connection.connection.cursor()
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            if cursor.fetchall()[0][0]:
                raise SitecalError(
                    f"Another program keeps {self._path} busy. Close it, and run this again."
                )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        # SQLAlchemy's own message quotes the statement's values, which name patients.
        try:
            yield
        except (DatabaseError, sqlite3.Error) as error:
            raise SitecalError(
                f"Cannot use {self._path} ({getattr(error, 'orig', error)}). Check free space and "
                "try again, or restore it from a backup."
            ) from None
