"""What a site remembers of its enrolment."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from filelock import FileLock, Timeout

from sitecal_client.folder import SiteFolder
from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.enrolment import Leave
from sitecal_shared.storage.documents import Document, load_if_present, save_document

_FILE = "enrolment.json"
_LOCK_S = 60


class Enrolment(Document):
    invitation: str | None = None  # the hash of its secret
    keys_accepted: datetime | None = None
    left: str | None = None  # the address of the coordinator that it left
    # Signed before the key was deleted. None once the coordinator has been told.
    untold: tuple[Leave, ...] | None = None


def load_enrolment(folder: SiteFolder) -> Enrolment:
    return load_if_present(folder.root / _FILE, Enrolment) or Enrolment()


def save_enrolment(folder: SiteFolder, enrolment: Enrolment) -> None:
    save_document(folder.root / _FILE, enrolment)


def coordinator_address(folder: SiteFolder) -> str:
    coordinator = folder.settings().coordinator
    if coordinator is None:
        raise SitecalError(
            f"The site in {folder.root} has no coordinator: it never joined one, or has left. "
            "Ask for an invitation, and run: sitecal site join"
        )
    return coordinator.address


@contextmanager
def one_at_a_time(folder: SiteFolder) -> Iterator[None]:
    try:
        with FileLock(folder.root / "enrolment.lock", timeout=_LOCK_S):
            yield
    except Timeout as error:
        raise SitecalError(
            f"Another command is changing the enrolment of {folder.root}. Wait for it to end."
        ) from error
