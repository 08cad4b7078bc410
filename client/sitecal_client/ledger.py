"""The site's record of everything that left it: append-only, and chained by hashes."""

import hashlib
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sitecal_shared.errors import SitecalError
from sitecal_shared.record import Record
from sitecal_shared.storage.documents import Document

FIRST_LINK = "0" * 64


class Disclosure(Record):
    study: str | None
    step: str | None
    what: str
    form: str
    content: dict[str, Any] | None = None  # whatever was sent under the site's name, in full
    cohort: tuple[str, ...] = ()  # the sites in a sum
    patients_digest: str | None = None  # whom a sum was over; stays here
    size_bytes: int
    sha256: str


class Entry(Document):
    time: datetime
    previous: str  # the SHA-256 of the line before
    disclosure: Disclosure


class Ledger:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._last = FIRST_LINK
        self.entries: list[Entry] = []
        for line in path.read_bytes().splitlines() if path.exists() else ():
            self._follow(line)

    def append(self, disclosure: Disclosure) -> None:
        """Returns once the entry is on disk, so that nothing is sent unrecorded."""
        entry = Entry(time=datetime.now(UTC), previous=self._last, disclosure=disclosure)
        line = entry.model_dump_json().encode()
        with self._path.open("ab") as file:
            file.write(line + b"\n")
            file.flush()
            os.fsync(file.fileno())
        self._follow(line)

    def _follow(self, line: bytes) -> None:
        try:
            entry = Entry.model_validate_json(line)
        except ValidationError as error:
            raise self._broken() from error
        if entry.previous != self._last:
            raise self._broken()
        self.entries.append(entry)
        self._last = hashlib.sha256(line).hexdigest()

    def _broken(self) -> SitecalError:
        return SitecalError(
            f"{self._path} was changed at or just before line {len(self.entries) + 1}. "
            "Restore it from a backup."
        )
