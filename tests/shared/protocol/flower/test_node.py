"""A site against a stand-in coordinator that misbehaves."""

import asyncio
from base64 import b64encode
from contextlib import closing, contextmanager

import pytest
from flwr.app.message.message import make_message
from flwr.common.serde_utils import metadata_from_proto
from flwr.proto.fleet_pb2 import PullMessagesResponse
from flwr.proto.message_pb2 import Metadata
from starlette.requests import Request
from starlette.responses import Response

from sitecal_server.link.listener import listening
from sitecal_shared.identity.channel import Unreachable
from sitecal_shared.protocol.flower import wire
from sitecal_shared.protocol.flower.node import Node, RequestTooLarge
from tests.server.link.loopback import Loopback


@contextmanager
def node_facing(folder, status, headers, body=None):
    """With no `body`, the server sends its headers and then nothing."""
    paths = []

    async def app(scope, receive, send):
        paths.append(scope["path"])
        await receive()
        fields = [(name.encode(), value.encode()) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": status, "headers": fields})
        if body is None:
            await receive()
        else:
            await send({"type": "http.response.body", "body": body})

    tls = Loopback(folder).tls
    with (
        listening(app, tls, "127.0.0.1", 0) as address,
        closing(Node(address, tls.ca_certificate, folder / "a")) as node,
    ):
        yield node
    assert paths == [wire.PULL]


def test_an_oversized_request_is_refused_before_any_of_it_arrives(tmp_path):
    metadata = Metadata(message_id="big", message_type="query", ttl=1e9)
    headers = {
        "content-length": str(10**12),
        wire.METADATA_HEADER: b64encode(metadata.SerializeToString()).decode(),
    }
    with node_facing(tmp_path, 200, headers) as node, pytest.raises(RequestTooLarge) as refusal:
        node.pull(lambda: 1000)
    assert refusal.value.reply.metadata.reply_to_message_id == "big"


@pytest.mark.parametrize(
    ("status", "headers", "body", "cause"),
    [
        (200, {}, None, "no length"),
        (200, {"content-length": "3"}, b"\xff\xff\xff", "malformed"),
        (200, {"content-length": "2"}, b"\x12\x00", "malformed"),
        (200, {"content-length": str(10**12)}, None, "malformed"),
        (307, {"location": "/v1/fleet/get-fab"}, b"", "307"),
        (503, {}, None, "503"),
    ],
)
def test_a_bad_response_is_a_failed_call(tmp_path, status, headers, body, cause):
    with (
        node_facing(tmp_path, status, headers, body) as node,
        pytest.raises(Unreachable, match=cause),
    ):
        node.pull(lambda: 1000)


@pytest.mark.parametrize(("message_id", "value"), [("a", {}), ("é", {"bytes": b""})])
def test_a_request_that_flower_or_httpx_would_raise_on_is_a_failed_call(
    tmp_path, message_id, value
):
    pull = PullMessagesResponse()
    message = pull.messages_list.add(metadata={"message_id": message_id, "message_type": "query"})
    message.content.items.add(key="sitecal").config_record.items.add(key="payload", value=value)
    body = pull.SerializeToString()
    with (
        node_facing(tmp_path, 200, {"content-length": str(len(body))}, body) as node,
        pytest.raises(Unreachable, match="malformed"),
    ):
        node.pull(lambda: 1000)


def test_loopback_is_never_sent_to_a_proxy(tmp_path, monkeypatch):
    monkeypatch.setenv("https_proxy", "unusable://proxy")
    monkeypatch.setenv("no_proxy", "")
    with node_facing(tmp_path, 200, {"content-length": "0"}, b"") as node:
        assert node.pull(lambda: 0) is None


def test_a_slow_upload_may_outlast_the_stall_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(wire, "STALL_S", 1.0)
    sizes = []

    async def slow_reader(scope, receive, send):
        async for chunk in Request(scope, receive).stream():
            sizes.append(len(chunk))
            await asyncio.sleep(len(chunk) / 20e6)
        await Response()(scope, receive, send)

    metadata = metadata_from_proto(Metadata(message_type="query"))
    tls = Loopback(tmp_path).tls
    with (
        listening(slow_reader, tls, "127.0.0.1", 0) as address,
        closing(Node(address, tls.ca_certificate, tmp_path / "a")) as node,
    ):
        node.push(make_message(metadata, wire.wrap(bytes(50_000_000))))
    assert sum(sizes) > 50_000_000
