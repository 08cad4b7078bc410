"""The file that accounts, sessions, tokens and the access log share."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path

from sqlalchemy import Connection, Engine

from sitecal_shared.storage.database import open_database

Clock = Callable[[], float]


class AccessDatabase:
    def __init__(self, folder: Path, clock: Clock = time.time) -> None:
        self.now = clock
        self._path = folder / "accounts.sqlite"

    @cached_property
    def _engine(self) -> Engine:
        """Opened at first use, so that a daemon can start on a full disk."""
        return open_database(self._path, f"{__package__}.migrations")

    def reading(self) -> Connection:
        return self._engine.connect().execution_options(read_only=True)

    def writing(self) -> AbstractContextManager[Connection]:
        return self._engine.begin()
