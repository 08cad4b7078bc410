"""One long-running process for each folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from sitecal_shared.errors import SitecalError


@contextmanager
def only_instance(folder: Path, command: str) -> Iterator[None]:
    """The system releases the lock when its process dies, however it dies."""
    lock = FileLock(folder / "run.lock", blocking=False)
    try:
        with FileLock(folder / "look.lock"):
            lock.acquire()
    except Timeout:
        raise SitecalError(f"`{command}` is already running on {folder}. Stop it first.") from None
    try:
        yield
    finally:
        lock.release()


def has_instance(folder: Path) -> bool:
    """Looking takes the lock for an instant, so those who look or start take turns."""
    with FileLock(folder / "look.lock"):
        try:
            with FileLock(folder / "run.lock", blocking=False):
                return False
        except Timeout:
            return True
