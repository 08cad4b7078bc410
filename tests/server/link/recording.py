"""Every byte that reaches a coordinator in this process, after TLS and before any check."""

from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

import h11
from flwr.common.serde import message_from_proto
from flwr.proto.fleet_pb2 import PushMessagesRequest
from uvicorn.protocols.http.h11_impl import H11Protocol

from sitecal_shared.protocol.flower import wire


@dataclass
class Received:
    path: str
    headers: dict[str, str]
    body: bytes = b""
    complete: bool = False


class Recording:
    def __init__(self):
        self.streams = defaultdict(bytearray)  # by connection

    @property
    def raw(self):
        """All of it, whether or not it was a valid request."""
        return b"".join(bytes(stream) for stream in list(self.streams.values()))

    @property
    def requests(self):
        """In order within each connection."""
        return [r for stream in list(self.streams.values()) for r in _parse(bytes(stream))]

    @property
    def replies(self):
        """The bytes that the sites' handlers returned."""
        pushes = [r.body for r in self.requests if r.path == wire.PUSH and r.complete]
        messages = [
            m for body in pushes for m in PushMessagesRequest.FromString(body).messages_list
        ]
        return [wire.unwrap(message_from_proto(m)) for m in messages if m.HasField("content")]


@contextmanager
def recording():
    """`with recording() as seen:` around `open_superlink`, or around code that calls it."""
    seen = Recording()
    receive = H11Protocol.data_received

    def data_received(connection, data):
        seen.streams[connection] += data
        receive(connection, data)

    with mock.patch.object(H11Protocol, "data_received", data_received):
        yield seen


def _parse(stream):
    while stream:
        parser = h11.Connection(h11.SERVER)
        parser.receive_data(stream)
        head = parser.next_event()
        if head is h11.NEED_DATA:
            return
        request = Received(head.target.decode(), {k.decode(): v.decode() for k, v in head.headers})
        while isinstance(event := parser.next_event(), h11.Data):
            request.body += event.data
        request.complete = isinstance(event, h11.EndOfMessage)
        yield request
        stream = parser.trailing_data[0]
