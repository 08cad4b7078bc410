"""The site's record of everything that left it: append-only, and chained by hashes."""

import hashlib
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import ValidationError

from sitecal_shared.errors import SitecalError
from sitecal_shared.record import Record
from sitecal_shared.storage.atomic import sync
from sitecal_shared.storage.documents import Document, load_if_present, save_document

FIRST_LINK = "0" * 64

# How a disclosure was sent.
NAMED = "under this site's name"
MASKED = "masked: the coordinator can read only the sum over the cohort"
ALONE = "not masked: this site is the only one in the sum"
SIMULATED = "not masked: all sites are simulated in one process"


class Disclosure(Record):
    study: str | None = None
    study_id: str | None = None
    step: str | None = None
    what: str
    form: str = NAMED
    content: dict[str, Any] | None = None  # whatever was sent under the site's name, in full
    cohort: tuple[str, ...] = ()  # the sites in a sum
    decided_by: str | None = None  # who approved or declined; stays here
    size_bytes: int
    sha256: str

    @classmethod
    def of(cls, message: bytes, **facts: Any) -> "Disclosure":
        return cls(size_bytes=len(message), sha256=hashlib.sha256(message).hexdigest(), **facts)


class Entry(Document):
    time: datetime
    previous: str  # the SHA-256 of the line before
    disclosure: Disclosure


class Head(Document):
    """Kept beside the ledger, since a chain alone does not notice the loss of its end."""

    entries: int
    sha256: str


class Ledger:
    """Opening a ledger verifies it. Several processes may append to one."""

    def __init__(self, path: Path) -> None:
        self._path, self._head_file = path, path.with_suffix(".head")
        self._lock = FileLock(path.with_suffix(".lock"))
        self._links = [FIRST_LINK]
        self._length = 0
        self.entries: list[Entry] = []
        # The head is written second, so it is read first.
        head = load_if_present(self._head_file, Head)
        self._read_on()
        if head and head.entries > len(self.entries):
            raise self._damaged(f"has {len(self.entries)} entries, and had {head.entries}")
        if head and self._links[head.entries] != head.sha256:
            raise self._damaged(f"was changed at line {head.entries}")

    @property
    def head(self) -> Head:
        return Head(entries=len(self.entries), sha256=self._links[-1])

    def passed_through(self, sha256: str) -> bool:
        """Whether a head that someone noted earlier is still part of the chain."""
        return sha256 in self._links

    def append(self, disclosure: Disclosure) -> None:
        """Returns once the entry is on disk, so that nothing is sent unrecorded."""
        with self._lock:
            self._read_on()
            entry = Entry(time=datetime.now(UTC), previous=self._links[-1], disclosure=disclosure)
            line = entry.model_dump_json().encode() + b"\n"
            with self._path.open("ab") as file:
                # A line that a crash or a full disk cut short recorded something never sent.
                file.truncate(self._length)
                file.write(line)
                file.flush()
                sync(file.fileno())
            self._follow(line)
            save_document(self._head_file, self.head)

    def _read_on(self) -> None:
        if (self._path.stat().st_size if self._path.exists() else 0) < self._length:
            raise self._damaged("has lost entries")
        if self._path.exists():
            with self._path.open("rb") as file:
                file.seek(self._length)
                for line in file:
                    if line.endswith(b"\n"):
                        self._follow(line)

    def _follow(self, line: bytes) -> None:
        changed = f"was changed at or just before line {len(self.entries) + 1}"
        try:
            entry = Entry.model_validate_json(line)
        except ValidationError as error:
            raise self._damaged(changed) from error
        if entry.previous != self._links[-1]:
            raise self._damaged(changed)
        self.entries.append(entry)
        self._links.append(hashlib.sha256(line).hexdigest())
        self._length += len(line)

    def _damaged(self, how: str) -> SitecalError:
        return SitecalError(
            f"{self._path} {how}. Restore it and {self._head_file.name} from a backup."
        )
