"""A consistent copy of a coordinator's folder, made while it runs."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from sitecal_server.service.coordinator import Coordinator
from sitecal_server.store.audit import record
from sitecal_shared.errors import SitecalError
from sitecal_shared.storage.atomic import published

_PASSING = shutil.ignore_patterns("*.sqlite-wal", "*.sqlite-shm", "*.lock", ".*.part", "lost+found")


def back_up(coordinator: Coordinator, out: Path, *, actor: str) -> None:
    """`out` becomes a coordinator's folder, private keys included."""
    root, out = coordinator.folder.root.resolve(), out.resolve()
    if out.exists() or out.is_relative_to(root):
        raise SitecalError(f"Cannot back up to {out}. Name a new folder, outside {root}.")
    try:
        with published(out) as draft:
            # The copy takes the original's permissions, but only once it is complete.
            draft.mkdir(mode=0o700)
            shutil.copytree(root, draft, ignore=_PASSING, copy_function=_copy, dirs_exist_ok=True)
    except (shutil.Error, sqlite3.Error) as error:
        raise SitecalError(
            f"Cannot back up to {out} ({error}). Check permissions and free space."
        ) from error
    with coordinator.store.writing() as session:
        record(session, actor, "backup", detail=str(out))


def _copy(source: str, target: str) -> None:
    if not source.endswith(".sqlite"):
        shutil.copy2(source, target)
        return
    # A plain copy of a database in use can miss its latest changes, or mix two of its states.
    os.close(os.open(target, os.O_CREAT | os.O_WRONLY, 0o600))
    with closing(sqlite3.connect(source)) as live, closing(sqlite3.connect(target)) as copy:
        live.backup(copy)
