"""How many connections the public port holds, and for how long."""

import asyncio
import socket
from contextlib import suppress

# A stranger is a connection on which no site has yet signed a call.
STRANGER_S = 30.0
MOST_STRANGERS = 256
MOST_STRANGERS_FROM_ONE_HOST = 64
MOST_FOR_ONE_SITE = 8


class Connections:
    """Used from the listener's event loop alone. Each table has its oldest entry first."""

    def __init__(self) -> None:
        self._strangers: dict[socket.socket, tuple[str, asyncio.TimerHandle]] = {}
        self._sites: dict[socket.socket, str] = {}

    def accept(self, connection: socket.socket, host: str) -> bool:
        """When full, the oldest stranger makes room, so that idlers cannot shut the sites out."""
        if sum(h == host for h, _ in self._strangers.values()) >= MOST_STRANGERS_FROM_ONE_HOST:
            return False
        if len(self._strangers) >= MOST_STRANGERS:
            self._drop(next(iter(self._strangers)))
        timer = asyncio.get_running_loop().call_later(STRANGER_S, self._drop, connection)
        self._strangers[connection] = host, timer
        return True

    def admit(self, connection: socket.socket, site: str) -> None:
        if connection not in self._strangers:
            return
        self.forget(connection)
        self._sites[connection] = site
        own = [each for each, name in self._sites.items() if name == site]
        if len(own) > MOST_FOR_ONE_SITE:
            self._drop(own[0])

    def forget(self, connection: socket.socket) -> None:
        self._sites.pop(connection, None)
        if stranger := self._strangers.pop(connection, None):
            stranger[1].cancel()

    def drop_all(self) -> None:
        for connection in [*self._strangers, *self._sites]:
            self._drop(connection)

    def _drop(self, connection: socket.socket) -> None:
        """At the socket, so that it works in mid-handshake too. Its transport then closes it."""
        self.forget(connection)
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
