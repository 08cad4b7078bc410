"""A site's HTTPS calls to its coordinator: outwards only, through a proxy if one is set."""

import socket
import ssl
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any
from weakref import WeakSet

import httpx
from cryptography import x509

from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.address import parse_address
from sitecal_shared.identity.certificates import trusting

_CONNECT_S = 10.0


class Unreachable(Exception):
    """This call failed, and a later one may succeed."""

    def explained(self, address: str) -> SitecalError:
        return SitecalError(
            f"Cannot reach the coordinator at {address} ({self}). Check that it is running, and "
            "that the firewall or HTTPS_PROXY lets this machine through. Then try again."
        )


class Channel:
    def __init__(self, address: str, authority: str, *, stall_s: float) -> None:
        self.address = address
        self._peer_certificate = b""
        self._sockets: WeakSet[socket.socket] = WeakSet()
        parsed = parse_address(address)
        try:
            self._http = httpx.Client(
                base_url=f"https://{parsed}",
                verify=trusting(authority),
                timeout=httpx.Timeout(stall_s, connect=_CONNECT_S),
                trust_env=not parsed.is_loopback,  # a proxy's loopback is another machine
            )
        except (ValueError, ImportError, httpx.InvalidURL):
            # Not chained: the library's message can quote the proxy's password.
            raise SitecalError(
                f"Cannot use the address {address} with this machine's HTTPS_PROXY, ALL_PROXY and "
                "NO_PROXY. Write a proxy as http://host:port."
            ) from None
        self._http.headers.clear()  # they name software, and invite compression

    def close(self) -> None:
        self._http.close()

    def interrupt(self) -> None:
        """From another thread, make the calls in progress raise Unreachable."""
        for connection in list(self._sockets):
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def certificate_expiry(self) -> datetime:
        """Of the server that answered last."""
        return x509.load_der_x509_certificate(self._peer_certificate).not_valid_after_utc

    def request(
        self, path: str, content: bytes | Iterable[bytes], headers: dict[str, str]
    ) -> httpx.Request:
        return self._http.build_request(
            "POST", path, content=content, headers=headers, extensions={"trace": self._note_tls}
        )

    @contextmanager
    def send(self, request: httpx.Request) -> Iterator[httpx.Response]:
        """The response's body is still unread, and a redirect is not followed."""
        try:
            response = self._http.send(request, stream=True)
            try:
                yield response
            finally:
                response.close()
        except httpx.ProxyError as error:
            raise Unreachable(f"the proxy answered {str(error)[:100]!r}") from error
        except httpx.TransportError as error:
            if untrusted := _certificate_fault(error):
                raise SitecalError(
                    f"The server at {self.address} has a TLS certificate that the coordinator's "
                    f"authority does not vouch for ({untrusted.verify_message}). Check the "
                    "address and this machine's date, and that no proxy inspects TLS. If the "
                    "authority was replaced, run: sitecal site trust"
                ) from error
            raise Unreachable(str(error) or type(error).__name__) from error

    def _note_tls(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith("start_tls.complete"):
            stream = details["return_value"]
            self._sockets.add(stream.get_extra_info("socket"))
            self._peer_certificate = stream.get_extra_info("ssl_object").getpeercert(True)


def declared_length(response: httpx.Response) -> int:
    """The HTTP library holds the body to it."""
    if "content-length" not in response.headers or "transfer-encoding" in response.headers:
        raise Unreachable("its response declared no length")
    return int(response.headers["content-length"])


def small_body(response: httpx.Response, limit: int) -> bytes:
    """Nothing, if it is over `limit`. A connection is reused only once its response is read."""
    return b"".join(response.iter_raw()) if declared_length(response) <= limit else b""


def _certificate_fault(error: BaseException | None) -> ssl.SSLCertVerificationError | None:
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error
