"""The session's cookie, and the one that protects the login form."""

from typing import Literal

from starlette.requests import Request
from starlette.responses import Response

Purpose = Literal["session", "login"]


def read_cookie(request: Request, purpose: Purpose) -> str:
    return request.cookies.get(_name(request, purpose), "")


def set_cookie(request: Request, response: Response, purpose: Purpose, secret: str) -> None:
    """An empty secret deletes the cookie."""
    # The browser's own scheme counts too: a proxy on this machine may be providing the TLS.
    secure = _over_tls(request) or request.headers.get("origin", "").startswith("https://")
    response.set_cookie(
        _name(request, purpose),
        secret,
        max_age=None if secret else 0,
        httponly=True,
        samesite="lax",
        secure=secure,
    )


def _name(request: Request, purpose: Purpose) -> str:
    """Browsers share a host's cookies among its ports, so the name carries the port."""
    _, colon, port = request.headers.get("host", "").rpartition(":")
    suffix = f"-{port}" if colon and port.isdecimal() else ""
    return f"{'__Host-' if _over_tls(request) else ''}sitecal-{purpose}{suffix}"


def _over_tls(request: Request) -> bool:
    return bool(request.scope["scheme"] == "https")
