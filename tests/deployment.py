"""A real deployment on loopback, made by the functions behind the commands.

coordinator = make_coordinator(tmp_path / "coordinator")
with open_public_port(coordinator) as superlink:
    folders = enrol_cohort(coordinator, cohort, tmp_path / "sites", only=["North", "South"])
    with serving(folders["North"], Site(folders["North"]).handle):
        ...

Joining needs the port open. `deploy` opens it just for that, and returns with it closed.
"""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from uuid import uuid4

from sitecal_client.daemon.connection import serve
from sitecal_client.enrolment.joining import join
from sitecal_client.folder import SiteFolder
from sitecal_server.enrolment.inviting import invite
from sitecal_server.enrolment.port import open_public_port
from sitecal_server.enrolment.setup import init_coordinator
from sitecal_server.folder import CoordinatorFolder
from sitecal_shared.seeds import derived_bytes
from sitecal_shared.storage.atomic import write_bytes

# That of `site_folders` and of a simulation with seed 0, so that runs can be compared.
SPLIT_KEY = derived_bytes(0, "split key")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as bound:
        return bound.getsockname()[1]


def make_coordinator(root, *, address=None, **options):
    folder = CoordinatorFolder(root)
    init_coordinator(folder, address or f"127.0.0.1:{free_port()}", **options)
    return folder


def invitation_for(coordinator, name, *, days=1):
    """The file, which lies beside the coordinator's folder."""
    path = coordinator.root.parent / f"{uuid4().hex}.invitation"
    invite(coordinator, name, path, days=days)
    return path


def seeded_site(root, split_key=SPLIT_KEY):
    """A folder to join from. Joining keeps a split key, and would otherwise draw one at random."""
    folder = SiteFolder(root)
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_bytes(folder.split_key_file, split_key, secret=True)
    return folder


def enrol(coordinator, name, root, *, cases=None, features=None, split_key=SPLIT_KEY):
    """Without `cases` and `features`, the site has keys but no usable data."""
    folder = seeded_site(root, split_key)
    invitation = invitation_for(coordinator, name)
    join(folder, invitation, cases=cases or root.parent, features=features or root.parent)
    return folder


def enrol_cohort(coordinator, cohort, parent, *, only=None, split_key=SPLIT_KEY):
    """A folder for each hospital of the `cohort` fixture, by name, with the default policy."""
    from sitecal.simulation.folders import tables_by_site
    from sitecal_client.cases.table import read_cases

    cases, features = cohort
    parent.mkdir(parents=True, exist_ok=True)
    folders = {}
    for name, table in tables_by_site(read_cases(cases, groups=["sex"])).items():
        if only is None or name in only:
            own = parent / f"{name}.parquet"
            table.to_parquet(own, index=False)
            folders[name] = enrol(
                coordinator, name, parent / name, cases=own, features=features, split_key=split_key
            )
    return folders


def deploy(root, cohort, **options):
    """A coordinator's folder and its enrolled sites' folders. Nothing is left running."""
    coordinator = make_coordinator(root / "coordinator")
    with open_public_port(coordinator):
        return coordinator, enrol_cohort(coordinator, cohort, root / "sites", **options)


@contextmanager
def serving(folder, handle, *, request_limit=lambda: 10**9, **options):
    """Answer the coordinator from a thread. Yields the future of `serve`."""
    stop = threading.Event()
    settings = {
        "address": folder.settings().coordinator.address,
        "ca_certificate": folder.ca_certificate,
        "node_key": folder.node_key,
    }
    with ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(
                serve, handle, request_limit=request_limit, stop=stop, **settings | options
            )
        finally:
            stop.set()
