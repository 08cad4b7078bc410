"""Serving an application beside a daemon's other work."""

import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.address import Address, ip_of
from sitecal_shared.monitoring.settings import host_and_port
from sitecal_shared.web.gate import HEADERS
from sitecal_shared.web.listener import CannotListen, listening
from sitecal_shared.web.routes import WebApp
from sitecal_shared.web.settings import LOOPBACK, WebSettings

USUAL_PORTS = {"dashboard": 8470, "worklist": 8480}


@contextmanager
def serving(app: WebApp, settings: WebSettings, folder: Path) -> Iterator[str]:
    """Yields the URL, with no final slash. Check `settings.enabled` first."""
    automatic = settings.listen == LOOPBACK
    usual = "127.0.0.1", USUAL_PORTS[app.frame.product]
    host, port = usual if automatic else host_and_port(settings.listen)
    certificate, key = (path and folder / path for path in (settings.certificate, settings.key))
    if not certificate and not Address(host, port).is_loopback:
        raise SitecalError(
            f"The {app.frame.product} would listen on {settings.listen}, beyond this machine, "
            f'without TLS. Set web.certificate and web.key, or web.listen = "{LOOPBACK}".'
        )

    checked = _only_for_hosts(app, {"localhost", host.lower(), *settings.hosts})
    with ExitStack() as stack:
        try:
            port = stack.enter_context(listening(checked, host, port, certificate, key))
        except CannotListen:
            if not automatic:
                raise
            port = stack.enter_context(listening(checked, host, 0, certificate, key))
        if (ip := ip_of(host)) and ip.is_unspecified:
            host = next(iter(settings.hosts), "localhost")
        yield f"{'https' if certificate else 'http'}://{Address(host, port)}"


def _only_for_hosts(app: ASGIApp, names: Collection[str]) -> ASGIApp:
    """Another site can point its own name at this machine (DNS rebinding), but not an address."""

    async def checked(scope: Scope, receive: Receive, send: Send) -> None:
        host = re.sub(r":\d+$", "", Headers(scope=scope).get("host", "")).strip("[]").lower()
        if host in names or ip_of(host):
            await app(scope, receive, send)
        else:
            message = "This server does not answer to that name. Add it to web.hosts."
            await PlainTextResponse(message, 421, HEADERS)(scope, receive, send)

    return checked
