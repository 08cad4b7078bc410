"""How the audit log names someone at the command line."""

import getpass
import os
from pathlib import Path


def actor() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        user = f"uid {os.getuid()}"
    who = f"{person} as {user}" if (person := os.environ.get("SUDO_USER")) else user
    return f"{who} (command line)"


def note(folder: Path, action: str, detail: str) -> None:
    """For a change outside the studies' database. A study's own actions log themselves."""
    from sitecal_server.folder import CoordinatorFolder
    from sitecal_server.service.coordinator import open_coordinator
    from sitecal_server.store.audit import record

    with open_coordinator(CoordinatorFolder(folder)) as opened, opened.store.writing() as session:
        record(session, actor(), action, detail=detail)
