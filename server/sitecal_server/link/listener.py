"""The coordinator's one port: a TLS web server in a background thread."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.tls import TlsFiles

logging.getLogger("uvicorn").addHandler(logging.NullHandler())  # or a port scan would print


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Hang up on everyone, since a waiting site would never hang up first."""
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await super().shutdown(sockets)


@contextmanager
def listening(app: ASGIApp, tls: TlsFiles, host: str, port: int) -> Iterator[str]:
    """Serve `app`, and yield its address as host:port. Port 0 picks a free one."""
    config = uvicorn.Config(
        app,
        ssl_certfile=tls.certificate,
        ssl_keyfile=tls.key,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        lifespan="off",
        http="h11",  # the other parser, httptools, buffers headers of any length
        ws="none",
        timeout_keep_alive=60,  # longer than a site keeps an idle connection
        timeout_graceful_shutdown=2,
    )
    try:
        config.load()
    except OSError as error:
        raise SitecalError(
            f"Cannot load the TLS certificate {tls.certificate} with the key {tls.key} ({error}). "
            "Check that both can be read and belong together."
        ) from error
    ipv6 = ":" in host
    try:
        bound = socket.create_server(
            (host, port), family=socket.AF_INET6 if ipv6 else socket.AF_INET
        )
    except (OSError, OverflowError) as error:
        raise SitecalError(
            f"Cannot listen on {host}, port {port} ({error}). Choose another address or port."
        ) from error

    # The socket already queues callers, so there is no start-up to wait for. Outside the main
    # thread, uvicorn installs no signal handlers.
    with bound:
        address = f"{f'[{host}]' if ipv6 else host}:{bound.getsockname()[1]}"
        server = _Server(config)
        thread = threading.Thread(target=server.run, args=([bound],), name="listener", daemon=True)
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()
