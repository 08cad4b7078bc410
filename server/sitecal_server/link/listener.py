"""The coordinator's one port: a TLS web server in a background thread."""

import asyncio
import logging
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from email.utils import formatdate
from functools import partial
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from sitecal_server.link.connections import Connections
from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.address import Address
from sitecal_shared.identity.tls import TlsFiles, server_context
from sitecal_shared.protocol.flower.callers import ADMIT

log = logging.getLogger(__name__)
logging.getLogger("uvicorn").addHandler(logging.NullHandler())  # or a port scan would print

_ACCEPT_PAUSE_S = 0.1


class _Certificate:
    """Follows the file, so that a renewal needs no restart."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._loaded = self._stamp()
        try:
            self._context = server_context(path)
        except OSError as error:
            raise SitecalError(
                f"Cannot load the TLS certificate and key in {path} ({error}). "
                "Make them again with: sitecal coordinator renew"
            ) from error

    def context(self) -> ssl.SSLContext:
        if (stamp := self._stamp()) != self._loaded:
            self._loaded = stamp
            try:
                self._context = server_context(self._path)
            except OSError as error:
                log.warning("Cannot load %s (%s). The earlier one stays in use.", self._path, error)
        return self._context

    def _stamp(self) -> tuple[int, int] | None:
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_ctime_ns


class _Server(uvicorn.Server):
    """Accepts connections itself, since uvicorn sees one only after its TLS handshake."""

    def __init__(self, config: uvicorn.Config, bound: socket.socket, tls: _Certificate) -> None:
        super().__init__(config)
        self._bound, self._tls = bound, tls
        self._connections = Connections()
        self._handshakes: set[asyncio.Task[None]] = set()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        self._accepting = asyncio.create_task(self._accept())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Hang up on everyone, since a waiting site would never hang up first."""
        self._accepting.cancel()
        self._connections.drop_all()
        await asyncio.gather(self._accepting, *self._handshakes, return_exceptions=True)
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await super().shutdown([])

    async def _accept(self) -> None:
        while True:
            try:
                connection, (host, *_) = await asyncio.get_running_loop().sock_accept(self._bound)
            except OSError:  # out of file descriptors, or the caller has already gone
                await asyncio.sleep(_ACCEPT_PAUSE_S)
                continue
            if self._connections.accept(connection, host):
                handshake = asyncio.create_task(self._shake_hands(connection))
                self._handshakes.add(handshake)
                handshake.add_done_callback(self._handshakes.discard)
            else:
                connection.close()
            await asyncio.sleep(0)  # or a flood of callers would starve those already here

    async def _shake_hands(self, connection: socket.socket) -> None:
        protocol = _Protocol(
            self.config, self.server_state, {ADMIT: partial(self._connections.admit, connection)}
        )
        protocol.on_loss = partial(self._connections.forget, connection)
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: protocol, connection, ssl=self._tls.context()
            )
        except OSError:
            self._connections.forget(connection)


class _Protocol(H11Protocol):
    """Not httptools, uvicorn's other parser, which buffers headers of any length."""

    on_loss: partial[None]

    def connection_lost(self, exc: Exception | None) -> None:
        self.on_loss()
        super().connection_lost(exc)


def _dated(app: ASGIApp) -> ASGIApp:
    """Sites check their clocks by the Date header, and uvicorn's own can be a second stale."""

    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_dated(message: Message) -> None:
            if message["type"] == "http.response.start":
                date = (b"date", formatdate(usegmt=True).encode())
                message["headers"] = [*message.get("headers", ()), date]
            await send(message)

        await app(scope, receive, send_dated)

    return call


@contextmanager
def listening(app: ASGIApp, tls: TlsFiles, host: str, port: int) -> Iterator[str]:
    """Serve `app`, and yield its address as host:port. Port 0 picks a free one."""
    certificate = _Certificate(tls.server)
    config = uvicorn.Config(
        _dated(app),
        log_config=None,
        access_log=False,
        server_header=False,
        date_header=False,
        proxy_headers=False,
        lifespan="off",
        loop="asyncio",  # uvloop takes a socket over, and it could then not be dropped
        http=_Protocol,
        ws="none",
        timeout_keep_alive=60,  # longer than a site keeps an idle connection
        timeout_graceful_shutdown=2,
    )
    try:
        bound = socket.create_server(
            (host, port),
            family=socket.AF_INET6 if ":" in host else socket.AF_INET,
            backlog=config.backlog,
            dualstack_ipv6=host == "::",
        )
    except (OSError, OverflowError, ValueError) as error:
        raise SitecalError(
            f"Cannot listen on {host}, port {port} ({error}). Check that no coordinator is "
            "running already, or choose another address or port."
        ) from error

    # The socket already queues callers, so there is no start-up to wait for. Outside the main
    # thread, uvicorn installs no signal handlers.
    with bound:
        bound.setblocking(False)
        server = _Server(config, bound, certificate)
        thread = threading.Thread(target=server.run, name="listener", daemon=True)
        thread.start()
        try:
            yield str(Address(host, bound.getsockname()[1]))
        finally:
            server.should_exit = True
            thread.join()
