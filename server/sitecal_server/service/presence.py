"""Writing down who is online, for commands that run in other processes."""

import logging
import time

from sitecal_server.service.context import Context
from sitecal_server.store.sightings import sighting_of, sightings

log = logging.getLogger(__name__)

REFRESH_S = 10


class Presence:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._online: set[str] = set()
        self._due = time.monotonic()

    def write_if_due(self) -> None:
        if time.monotonic() >= self._due or self._online != set(self._context.superlink.present()):
            self.write()

    def write(self) -> None:
        superlink = self._context.superlink
        online = set(superlink.present())
        with self._context.coordinator.store.writing() as session:
            for site, seen in superlink.last_seen().items():
                sighting_of(session, site).last_seen = seen
            for site, row in sightings(session).items():
                row.online = site in online
        for site in sorted(online - self._online):
            log.info("%r is online.", site, extra={"site": site})
        for site in sorted(self._online - online):
            log.warning("%r has gone offline.", site, extra={"site": site})
        self._online, self._due = online, time.monotonic() + REFRESH_S
