"""Files and folders that get their name only when complete."""

import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from uuid import uuid4

_DURABLE = ContextVar("durable", default=True)


@contextmanager
def disposable() -> Iterator[None]:
    """For scratch files, which nothing reads after a crash. Writes do not wait for the disk."""
    before = _DURABLE.set(False)
    try:
        yield
    finally:
        _DURABLE.reset(before)


def sync(descriptor: int) -> None:
    if _DURABLE.get():
        os.fsync(descriptor)


def sync_all(paths: Iterable[Path]) -> None:
    """Files and folders that were written as `disposable`, and are to be kept after all."""
    for path in paths:
        if path.is_dir():
            _sync_folder(path)
        else:
            with path.open("r+b") as file:  # Windows syncs no file that is open only to read
                sync(file.fileno())


@contextmanager
def published(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or a folder at; it becomes `target` if the block ends well."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid4().hex}.part")
    try:
        yield draft
        draft.replace(target)
        _sync_folder(target.parent)
    finally:
        discard(draft)


def drafts_in(root: Path, place: str = "**") -> list[Path]:
    """`place` is a glob pattern for folders within `root`."""
    return list(root.glob(f"{place}/.*.part"))


def remove_drafts(root: Path) -> None:
    """Those that a killed process left. A day-old draft is nobody's work in progress."""
    for draft in drafts_in(root):
        if draft.exists() and time.time() - draft.stat().st_mtime > 86_400:
            discard(draft)


def _sync_folder(folder: Path) -> None:
    """Or a power cut could undo the rename. Windows and some network disks cannot do this."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            sync(descriptor)
        finally:
            os.close(descriptor)


def discard(draft: Path) -> None:
    if draft.is_dir():
        shutil.rmtree(draft)
    else:
        draft.unlink(missing_ok=True)


def write_bytes(target: Path, content: bytes, *, secret: bool = False) -> None:
    """Write durably. A secret is never readable by anyone but its owner."""
    with published(target) as draft:
        descriptor = os.open(
            draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if secret else 0o666
        )
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            sync(file.fileno())
