"""Uvicorn in a background thread."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from sitecal_shared.errors import SitecalError

logging.getLogger("uvicorn").addHandler(logging.NullHandler())  # or a port scan would print


class CannotListen(SitecalError):
    pass


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Hang up on everyone, since a browser holds its connections open."""
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await super().shutdown(sockets)


@contextmanager
def listening(
    app: ASGIApp, host: str, port: int, certificate: Path | None, key: Path | None
) -> Iterator[int]:
    """Yields the port. 0 picks a free one."""
    config = uvicorn.Config(
        app,
        ssl_certfile=certificate,
        ssl_keyfile=key,
        ssl_keyfile_password=" ",  # or OpenSSL would wait at the terminal for an encrypted key's
        log_config=None,
        access_log=False,  # addresses can name patients
        server_header=False,
        proxy_headers=False,
        lifespan="off",
        http="h11",  # the other parser, httptools, buffers headers of any length
        ws="none",
        timeout_graceful_shutdown=2,
    )
    try:
        config.load()
    except OSError as error:
        raise SitecalError(
            f"Cannot load the TLS certificate {certificate} and its key ({error}). Check that "
            "web.certificate and web.key are PEM files that belong together, with no passphrase."
        ) from error
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        bound = socket.create_server((host, port), family=family)
    except OSError as error:
        raise CannotListen(
            f"Cannot listen on {host}, port {port} ({error}). Change web.listen."
        ) from error

    # The socket already queues callers, so there is no start-up to wait for.
    with bound:
        bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = _Server(config)
        thread = threading.Thread(target=server.run, args=([bound],), name="web", daemon=True)
        thread.start()
        try:
            yield bound.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()
