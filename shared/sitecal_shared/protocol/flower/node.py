"""A site's calls to the SuperLink's Fleet routes.

Flower's own client reads any response whole and follows redirects, so only its signing is used.
"""

import ipaddress
import socket
import ssl
from base64 import b64decode
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any
from weakref import WeakSet

import httpx
from flwr.app import Message, RecordDict
from flwr.app.message.message import make_message
from flwr.common.serde import message_from_proto
from flwr.common.serde_utils import metadata_from_proto
from flwr.proto.fleet_pb2 import PullMessagesRequest, PullMessagesResponse
from flwr.proto.message_pb2 import Metadata
from flwr.supercore.protobuf.client import ProtobufRequestContext
from flwr.supercore.protobuf.constants import PROTOBUF_MEDIA_TYPE
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor
from google.protobuf.message import DecodeError

from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.node_key import load_node_key
from sitecal_shared.protocol.flower import wire

_CONNECT_S = 10.0


class Unreachable(Exception):
    """This call failed, and a later one may succeed."""


class RequestTooLarge(Exception):
    def __init__(self, request: Message, size: int, limit: int) -> None:
        super().__init__(f"Refused a request of {size:,} bytes: the study needs at most {limit:,}.")
        self.reply = wire.failure_reply(wire.Failure.REQUEST_TOO_LARGE, request)


class Node:
    """It keeps no session: each call is signed, so either end can restart at any time."""

    def __init__(self, address: str, ca_certificate: Path, node_key: Path) -> None:
        self._address, self._ca_certificate, self._node_key = address, ca_certificate, node_key
        key = load_node_key(node_key)
        self._signer = NodeAuthHttpInterceptor(key, key.public_key())
        self._sockets: WeakSet[socket.socket] = WeakSet()
        url = _url(address)
        self._http = httpx.Client(
            base_url=url,
            verify=_trusting(ca_certificate),
            timeout=httpx.Timeout(wire.STALL_S, connect=_CONNECT_S),
            trust_env=not _is_loopback(url.host),  # a proxy's loopback is another machine
        )
        self._http.headers.clear()  # they name software, and invite compression
        self._http.headers["content-type"] = PROTOBUF_MEDIA_TYPE

    def close(self) -> None:
        self._http.close()

    def interrupt(self) -> None:
        """From another thread, make the calls in progress raise Unreachable."""
        for connection in list(self._sockets):
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def heartbeat(self) -> None:
        with self._post(wire.HEARTBEAT, b"") as response:
            _read_acknowledgement(response)

    def pull(self, request_limit: Callable[[], int]) -> Message | None:
        """Wait for a request; None if the coordinator had none for a while."""
        with self._post(wire.PULL, b"") as response:
            size = _length(response)
            if size == 0:
                _read_acknowledgement(response)
                return None
            limit = request_limit()
            try:
                if size > limit + wire.ENVELOPE_BYTES:
                    raise RequestTooLarge(_announced(response), size, limit)
                body = b"".join(response.iter_raw())
                [message] = PullMessagesResponse.FromString(body).messages_list
                request = message_from_proto(message)
                size = len(wire.unwrap(request))
            except (DecodeError, KeyError, TypeError, ValueError) as error:
                raise Unreachable("its request was malformed") from error
        if size > limit:
            raise RequestTooLarge(request, size, limit)
        return request

    def push(self, reply: Message) -> None:
        headers = {wire.REPLY_TO_HEADER: reply.metadata.reply_to_message_id}
        with self._post(wire.PUSH, wire.encode_push(reply), headers) as response:
            _read_acknowledgement(response)

    @contextmanager
    def _post(
        self, path: str, body: bytes, headers: dict[str, str] | None = None
    ) -> Iterator[httpx.Response]:
        request = self._http.build_request(
            "POST",
            path,
            content=wire.pieces(body),
            headers={"content-length": str(len(body)), **(headers or {})},
            extensions={"trace": self._note_socket},
        )
        try:
            # The signature covers a timestamp alone, so any message will do as context.
            response = self._signer.intercept(
                ProtobufRequestContext(path, PullMessagesRequest(), request),
                lambda signed: self._http.send(signed.request, stream=True),
            )
            try:
                self._check(response)
                yield response
            finally:
                response.close()
        except httpx.TransportError as error:
            if untrusted := _certificate_fault(error):
                raise SitecalError(
                    f"The server at {self._address} has a TLS certificate that "
                    f"{self._ca_certificate} does not vouch for ({untrusted.verify_message}). "
                    "Check the address and that file with the coordinator."
                ) from error
            raise Unreachable(str(error) or type(error).__name__) from error

    def _check(self, response: httpx.Response) -> None:
        if response.status_code == HTTPStatus.UNAUTHORIZED:
            raise SitecalError(
                f"The coordinator at {self._address} does not accept the key {self._node_key}. "
                "Ask whether this site is enrolled, and check that this machine's clock is "
                "right to within 5 seconds."
            )
        if response.status_code != HTTPStatus.OK:
            raise Unreachable(f"it answered with HTTP status {response.status_code}")

    def _note_socket(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith("start_tls.complete"):
            self._sockets.add(details["return_value"].get_extra_info("socket"))


def _url(address: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        url = httpx.URL(f"https://{address}")
        if url.host and url.raw_path == b"/" and 0 < (url.port or 443) < 2**16:
            return url
    raise SitecalError(f"{address!r} is not a coordinator's address. Write it as host:port.")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _trusting(ca_certificate: Path) -> ssl.SSLContext:
    """That authority alone, and none of the system's."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    try:
        context.load_verify_locations(ca_certificate)
    except OSError as error:
        raise SitecalError(
            f"Cannot read a certificate from {ca_certificate} ({error}). "
            "Ask the coordinator for that file again."
        ) from error
    return context


def _certificate_fault(error: BaseException | None) -> ssl.SSLCertVerificationError | None:
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error


def _length(response: httpx.Response) -> int:
    """The declared length, to which the HTTP library holds the body."""
    if "content-length" not in response.headers or "transfer-encoding" in response.headers:
        raise Unreachable("its response declared no length")
    return int(response.headers["content-length"])


def _read_acknowledgement(response: httpx.Response) -> None:
    """A connection is reused only once its response has been read."""
    if _length(response) <= wire.ENVELOPE_BYTES:
        b"".join(response.iter_raw())


def _announced(response: httpx.Response) -> Message:
    metadata = Metadata.FromString(b64decode(response.headers[wire.METADATA_HEADER]))
    return make_message(metadata_from_proto(metadata), RecordDict())
