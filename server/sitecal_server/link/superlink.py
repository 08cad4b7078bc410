"""The real transport: Flower's SuperLink, embedded in the coordinator."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

from starlette.applications import Starlette
from starlette.routing import Route

from sitecal_server.link.link import Link, SitesAbsent
from sitecal_server.link.listener import listening
from sitecal_shared.identity.tls import TlsFiles
from sitecal_shared.protocol.flower.fleet import fleet_routes
from sitecal_shared.protocol.flower.hub import Hub
from sitecal_shared.protocol.flower.keys import FixedKeys, NodeKeys
from sitecal_shared.protocol.flower.server_app import SiteGrid, run_server_app

T = TypeVar("T")
Waiting = Callable[[Sequence[str]], None]

WAITING_S = 1.0


class SuperLink:
    def __init__(self, hub: Hub, address: str) -> None:
        self.address = address
        self._hub = hub
        self._one_run = threading.Lock()

    def present(self) -> list[str]:
        """The sites heard from in the last 20 seconds."""
        return self._hub.present()

    def last_seen(self) -> dict[str, datetime]:
        """When each site last called, for those that have since this port opened."""
        with self._hub.changed:
            return dict(self._hub.last_seen)

    def run(
        self, main: Callable[[Link], T], *, deadline_s: float, waiting: Waiting | None = None
    ) -> T:
        """Run `main` as a ServerApp, in this thread. Runs from several threads take turns.

        Each exchange has `deadline_s`. While it lasts, `waiting` is told about once a second
        which sites have not answered, and may raise to end it.
        """
        with self._one_run:
            return run_server_app(
                self._hub, lambda grid: main(_GridLink(grid, deadline_s, waiting))
            )


@dataclass(frozen=True)
class _GridLink:
    grid: SiteGrid
    deadline_s: float
    waiting: Waiting | None

    def exchange(self, requests: Mapping[str, bytes], *, reply_limit: int) -> Mapping[str, bytes]:
        replies: dict[str, bytes] = {}
        deadline = time.monotonic() + self.deadline_s
        next_call = time.monotonic() + WAITING_S
        self.grid.reply_limit = reply_limit
        try:
            for site, request in requests.items():
                self.grid.ask(site, request)
            absent = list(requests)
            while absent:
                replies |= self.grid.collect(absent, min(deadline, next_call) - time.monotonic())
                absent = [site for site in absent if site not in replies]
                if absent and time.monotonic() >= deadline:
                    raise SitesAbsent(absent)
                if absent and time.monotonic() >= next_call:
                    if self.waiting:
                        self.waiting(absent)
                    next_call = time.monotonic() + WAITING_S
        finally:
            self.grid.withdraw()
        return {site: replies[site] for site in requests}


@contextmanager
def open_superlink(
    *,
    tls: TlsFiles,
    node_keys: Mapping[str, str] | NodeKeys,
    host: str = "127.0.0.1",
    port: int = 0,
    more_routes: Sequence[Route] = (),
) -> Iterator[SuperLink]:
    """Listen for the sites in `node_keys`. A mapping gives each name's OpenSSH public key."""
    hub = Hub(FixedKeys(node_keys) if isinstance(node_keys, Mapping) else node_keys)
    app = Starlette(routes=[*fleet_routes(hub), *more_routes])
    app.router.redirect_slashes = False
    with listening(app, tls, host, port) as address:
        yield SuperLink(hub, address)
