"""The coordinator's audit log, from the command line."""

from pathlib import Path

from sitecal_shared.actor import actor


def note(folder: Path, action: str, detail: str) -> None:
    """For a change outside the studies' database. A study's own actions log themselves."""
    from sitecal_server.folder import CoordinatorFolder
    from sitecal_server.service.coordinator import open_coordinator
    from sitecal_server.store.audit import record

    with open_coordinator(CoordinatorFolder(folder)) as opened, opened.store.writing() as session:
        record(session, actor(), action, detail=detail)
