"""SQLite files, brought up to date by their own Alembic migrations when opened."""

import os
import sqlite3
import threading
from importlib.resources import files
from pathlib import Path

from alembic.operations import Operations
from alembic.runtime.migration import MigrationContext, MigrationStep
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.exc import DatabaseError

from sitecal_shared.errors import SitecalError

BUSY_S = 30

# Alembic's `op` is one object for the whole process.
_migrating = threading.Lock()


def open_database(path: Path, migrations: str) -> Engine:
    """`migrations` names a package with a `versions` folder.

    `engine.begin()` takes the write lock at once, so a read and the write that follows from it are
    one step, across processes too. `engine.execution_options(read_only=True)` blocks nobody.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    engine = create_engine(
        URL.create("sqlite", database=str(path)), connect_args={"timeout": BUSY_S}
    )
    event.listen(engine, "connect", _configure)
    event.listen(engine, "begin", _begin)
    try:
        _upgrade(engine, ScriptDirectory(str(files(migrations))), path)
    except DatabaseError as error:
        raise SitecalError(
            f"Cannot open {path} ({error.orig}). Check free space, or restore it from a backup."
        ) from error
    return engine


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # or sqlite3 would begin transactions of its own
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin(connection: Connection) -> None:
    read_only = connection.get_execution_options().get("read_only")
    connection.exec_driver_sql("BEGIN" if read_only else "BEGIN IMMEDIATE")


def _upgrade(engine: Engine, scripts: ScriptDirectory, path: Path) -> None:
    def steps(current: tuple[str, ...], _: object) -> list[MigrationStep]:
        known = {script.revision for script in scripts.walk_revisions()}
        if not known.issuperset(current):
            raise SitecalError(f"{path} was written by a newer sitecal. Upgrade it.")
        pending = list(scripts.iterate_revisions("head", current or "base"))
        return [MigrationStep.upgrade_from_script(scripts.revision_map, s) for s in pending[::-1]]

    with _migrating, engine.begin() as connection:
        context = MigrationContext.configure(connection, opts={"fn": steps})
        with Operations.context(context):
            context.run_migrations()
