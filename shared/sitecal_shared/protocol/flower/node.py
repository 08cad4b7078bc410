"""A site's calls to the SuperLink's Fleet routes.

Flower's own client reads any response whole and follows redirects, so only its signing is used.
"""

import re
from base64 import b64decode
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from pathlib import Path

import httpx
from flwr.app import Message
from flwr.app.message.message import make_message
from flwr.common.serde_utils import metadata_from_proto
from flwr.proto.fleet_pb2 import PullMessagesRequest, PullMessagesResponse
from flwr.proto.message_pb2 import Metadata
from flwr.supercore.protobuf.client import ProtobufRequestContext
from flwr.supercore.protobuf.constants import PROTOBUF_MEDIA_TYPE
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor
from google.protobuf.message import DecodeError

from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.certificates import read_authority
from sitecal_shared.identity.channel import Channel, Unreachable, declared_length, small_body
from sitecal_shared.identity.node_key import load_node_key, successor
from sitecal_shared.protocol.flower import wire


class RequestTooLarge(Exception):
    def __init__(self, request: Message, size: int, limit: int) -> None:
        super().__init__(f"Refused a request of {size:,} bytes: the study needs at most {limit:,}.")
        self.reply = wire.failure_reply(wire.Failure.REQUEST_TOO_LARGE, request)


class Node:
    """It keeps no session: each call is signed, so either end can restart at any time."""

    def __init__(self, address: str, ca_certificate: Path, node_key: Path) -> None:
        self._node_key = node_key
        self._signer = _Signer(node_key)
        self.channel = Channel(address, read_authority(ca_certificate), stall_s=wire.STALL_S)

    def close(self) -> None:
        self.channel.close()

    def heartbeat(self) -> None:
        with self._post(wire.HEARTBEAT, b"") as response:
            small_body(response, wire.ENVELOPE_BYTES)

    def probe(self) -> tuple[bool, float]:
        """Whether the key is enrolled, and by how many seconds this machine's clock is fast."""
        request = self._signed(wire.HEARTBEAT, b"", {wire.PROBE_HEADER: "yes"})
        with self.channel.send(request) as response:
            if response.status_code != HTTPStatus.UNAUTHORIZED:
                _require_ok(response)
            small_body(response, wire.ENVELOPE_BYTES)
            accepted = response.is_success or wire.KEY_KNOWN_HEADER in response.headers
            return accepted, _clock_offset_s(response)

    def pull(self, request_limit: Callable[[], int]) -> Message | None:
        """Wait for a request; None if the coordinator had none for a while."""
        with self._post(wire.PULL, b"") as response:
            size = declared_length(response)
            if size == 0:
                small_body(response, wire.ENVELOPE_BYTES)
                return None
            limit = request_limit()
            try:
                if size > limit + wire.ENVELOPE_BYTES:
                    raise RequestTooLarge(_announced(response), size, limit)
                body = b"".join(response.iter_raw())
                [message] = PullMessagesResponse.FromString(body).messages_list
                payload = wire.payload_of(message)
                if len(payload) > limit:
                    raise RequestTooLarge(_request(message.metadata), len(payload), limit)
                return _request(message.metadata, payload)
            except (DecodeError, KeyError, ValueError) as error:
                raise Unreachable("its request was malformed") from error

    def push(self, reply: Message) -> None:
        headers = {wire.REPLY_TO_HEADER: reply.metadata.reply_to_message_id}
        with self._post(wire.PUSH, wire.encode_push(reply), headers) as response:
            small_body(response, wire.ENVELOPE_BYTES)

    @contextmanager
    def _post(
        self, path: str, body: bytes, headers: dict[str, str] | None = None
    ) -> Iterator[httpx.Response]:
        request = self._signed(path, body, headers or {})
        signer = self._signer
        with self.channel.send(request) as response:
            if response.status_code == HTTPStatus.UNAUTHORIZED:
                raise self._refusal(response, signer)
            _require_ok(response)
            yield response

    def _signed(self, path: str, body: bytes, headers: dict[str, str]) -> httpx.Request:
        if self._signer.is_stale():
            self._signer = _Signer(self._node_key)
        framing = {"content-type": PROTOBUF_MEDIA_TYPE, "content-length": str(len(body))}
        request = self.channel.request(path, wire.pieces(body), framing | headers)
        self._signer.sign(request)
        return request

    def _refusal(self, response: httpx.Response, signer: "_Signer") -> Exception:
        if wire.KEY_KNOWN_HEADER in response.headers:
            offset_s = _clock_offset_s(response)
            return SitecalError(
                f"This machine's clock is {abs(offset_s):,.0f} s "
                f"{'ahead of' if offset_s > 0 else 'behind'} the coordinator's, which therefore "
                "refuses its calls. The key is fine. Set both clocks by NTP."
            )
        if successor(self._node_key).exists() or signer.is_stale():
            return Unreachable(
                "this site's keys are changing; if it lasts, run: sitecal site renew"
            )
        return SitecalError(
            f"The coordinator at {self.channel.address} does not accept the key {self._node_key}: "
            "it is unknown there, or was revoked or replaced. Ask for a new invitation."
        )


class _Signer:
    """A key as its file held it. `sitecal site renew` replaces that file under a running site."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._content = self._read()
        key = load_node_key(path)
        self._interceptor = NodeAuthHttpInterceptor(key, key.public_key())

    def is_stale(self) -> bool:
        return self._read() != self._content

    def sign(self, request: httpx.Request) -> None:
        # The signature covers a timestamp alone, so any message will do as context.
        context = ProtobufRequestContext(request.url.path, PullMessagesRequest(), request)
        self._interceptor.intercept(context, lambda _: httpx.Response(HTTPStatus.OK))

    def _read(self) -> bytes | None:
        try:
            return self._path.read_bytes()
        except OSError:
            return None


def _require_ok(response: httpx.Response) -> None:
    if response.status_code != HTTPStatus.OK:
        raise Unreachable(f"it answered with HTTP status {response.status_code}")


def _clock_offset_s(response: httpx.Response) -> float:
    """Good to half a second, plus the response's time on the way: the header drops fractions."""
    try:
        theirs = parsedate_to_datetime(response.headers["date"])
        return (datetime.now(UTC) - theirs).total_seconds() - 0.5
    except (KeyError, ValueError, TypeError, OverflowError) as error:
        raise Unreachable("its response had no date") from error


def _announced(response: httpx.Response) -> Message:
    return _request(Metadata.FromString(b64decode(response.headers[wire.METADATA_HEADER])))


def _request(metadata: Metadata, payload: bytes = b"") -> Message:
    # The id goes back in a header.
    if not re.fullmatch("[0-9a-z]{1,64}", metadata.message_id):
        raise ValueError("not a message's id")
    return make_message(metadata_from_proto(metadata), wire.wrap(payload))
