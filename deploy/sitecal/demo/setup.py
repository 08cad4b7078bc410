"""The served demo's folders, made by the functions behind `init`, `invite` and `join`."""

import socket
from pathlib import Path

from sitecal.demo.arrivals import HospitalFiles
from sitecal_client.enrolment.joining import join
from sitecal_client.enrolment.settings import changed_settings, save_settings
from sitecal_client.folder import SiteFolder
from sitecal_server.enrolment.inviting import invite
from sitecal_server.enrolment.setup import init_coordinator
from sitecal_server.folder import CoordinatorFolder
from sitecal_shared.seeds import derived_bytes
from sitecal_shared.storage.atomic import write_bytes

WATCH_EVERY_S = 2
AUDIT_SHARE = 0.15


def create_coordinator(root: Path) -> CoordinatorFolder:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    folder = CoordinatorFolder(root)
    init_coordinator(folder, f"127.0.0.1:{port}")
    write_bytes(folder.settings_file, b"synthetic = true\n" + folder.settings_file.read_bytes())
    return folder


def enrol(
    coordinator: CoordinatorFolder, name: str, files: HospitalFiles, parent: Path, *, seed: int
) -> SiteFolder:
    """The coordinator must be running. The site keeps the default policy."""
    folder, invitation = SiteFolder(parent / name), coordinator.root / "demo.invitation"
    invite(coordinator, name, invitation, days=1)
    join(folder, invitation, cases=files.cases, features=files.features)
    invitation.unlink()
    # In place of the random key, so that the seed decides the splits and the audit.
    write_bytes(folder.split_key_file, derived_bytes(seed, "split key"), secret=True)
    watch = {
        "cases": str(files.new_cases.absolute()),
        "features": str(files.new_features.absolute()),
        "every_seconds": WATCH_EVERY_S,
        "audit_share": AUDIT_SHARE,
    }
    save_settings(folder, changed_settings(folder, {"synthetic": True, "watch": watch}))
    return folder
