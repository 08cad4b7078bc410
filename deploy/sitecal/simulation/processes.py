"""Simulated sites as separate processes, over Flower and TLS on loopback."""

import os
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from sitecal_client.folder import SiteFolder
from sitecal_server.link.link import Link
from sitecal_server.link.superlink import open_superlink
from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.node_key import create_node_key
from sitecal_shared.identity.tls import create_authority

T = TypeVar("T")
Processes = dict[str, subprocess.Popen[bytes]]

# A dead site is noticed within a second, so this only has to outlast the slowest step.
DEADLINE_S = 24 * 3600
LOG = "process.log"


def run_over_flower(
    folders: Mapping[str, SiteFolder], main: Callable[[Link], T], *, tls_folder: Path
) -> T:
    tls = create_authority(tls_folder, ["127.0.0.1"])
    node_keys = {name: create_node_key(folder.node_key) for name, folder in folders.items()}
    processes: Processes = {}

    def notice_the_dead(waiting_for: Sequence[str]) -> None:
        for name in waiting_for:
            if (status := processes[name].poll()) is not None:
                output = (folders[name].root / LOG).read_text(errors="replace")[-2000:]
                raise SitecalError(
                    f"The process of {name!r} ended with status {status}. If memory ran out, "
                    f"simulate without --processes.\n{output}"
                )

    with ExitStack() as stack:
        superlink = stack.enter_context(open_superlink(tls=tls, node_keys=node_keys))
        stack.callback(stop_sites, processes)
        for name, folder in folders.items():
            arguments = folder.root, superlink.address, tls.ca_certificate
            processes[name] = start_site(folder, "sitecal.simulation.site_process", *arguments)
        return superlink.run(main, deadline_s=DEADLINE_S, waiting=notice_the_dead)


def start_site(folder: SiteFolder, module: str, *arguments: str | Path) -> subprocess.Popen[bytes]:
    """The module must call `end_with_parent`."""
    # Sites keep the thread count of an in-process run, which keeps its arithmetic. They share the
    # cores, so an idle thread must sleep and not spin.
    environment = {"OMP_WAIT_POLICY": "PASSIVE", **os.environ, "no_proxy": "127.0.0.1"}
    with (folder.root / LOG).open("wb") as log:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", module, *arguments],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=environment,
            start_new_session=True,  # Ctrl-C goes to the coordinator, which stops the sites
        )


def stop_sites(processes: Processes) -> None:
    for process in processes.values():
        process.terminate()
    for process in processes.values():
        process.communicate()
