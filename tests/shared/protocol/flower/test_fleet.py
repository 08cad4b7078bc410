"""What the public port refuses, seen by a plain HTTP client."""

import http.client
import ssl
from base64 import b64decode, b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta

import pytest
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.fleet_pb2 import PullMessagesRequest, PullMessagesResponse, PushMessagesRequest
from flwr.proto.message_pb2 import Metadata
from flwr.proto.node_pb2 import Node
from flwr.supercore.primitives.asymmetric import public_key_to_bytes, sign_message
from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES

from sitecal_shared.identity.node_key import create_node_key, load_node_key
from sitecal_shared.protocol.flower import wire
from tests.server.link.loopback import Loopback, exchange, twice

SERVED = [wire.PULL, wire.PUSH, wire.HEARTBEAT]


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    with Loopback(tmp_path_factory.mktemp("fleet")) as loopback:
        loopback.superlink = loopback.enter_context(loopback.coordinator())
        yield loopback


def signed(sites, site, *, signer=None, age_s=0):
    key = load_node_key(sites.folder / site).public_key()
    timestamp = (datetime.now(UTC) - timedelta(seconds=age_s)).isoformat()
    signature = sign_message(load_node_key(sites.folder / (signer or site)), timestamp.encode())
    return {
        "flwr-public-key": b64encode(public_key_to_bytes(key)).decode(),
        "flwr-timestamp": timestamp,
        "flwr-signature": b64encode(signature).decode(),
    }


def connect(sites):
    context = ssl.create_default_context(cafile=sites.tls.ca_certificate)
    return closing(http.client.HTTPSConnection(sites.address, context=context, timeout=30))


def post(sites, path, headers, body=b""):
    with connect(sites) as connection:
        connection.request("POST", path, body, headers)
        response = connection.getresponse()
        response.body = response.read()
        return response


def pull(sites, site, body=b""):
    response = post(sites, wire.PULL, signed(sites, site), body)
    request = message_from_proto(PullMessagesResponse.FromString(response.body).messages_list[0])
    announced = Metadata.FromString(b64decode(response.headers[wire.METADATA_HEADER]))
    assert announced.message_id == request.metadata.message_id
    return request


def push(sites, site, request, body):
    headers = signed(sites, site) | {wire.REPLY_TO_HEADER: request.metadata.message_id}
    return post(sites, wire.PUSH, headers, body).status


def encoded(request, content):
    """By Flower's own serialiser."""
    reply = message_to_proto(Message(content, reply_to=request))
    return PushMessagesRequest(messages_list=[reply]).SerializeToString()


def test_every_other_flower_route_is_absent(sites):
    paths = {path for _, path in PROTOBUF_REQUEST_TYPES} - set(SERVED)
    assert {"/v1/fleet/get-fab", "/v1/control/start-run", "/v1/runtime/acquire-task"} <= paths
    headers = signed(sites, "a")
    assert {post(sites, path, headers).status for path in [*paths, "/docs", "/"]} == {404}


@pytest.mark.parametrize("path", SERVED)
def test_a_call_needs_a_fresh_signature_by_a_registered_key(sites, path):
    stranger = path.rsplit("/", 1)[1]
    create_node_key(sites.folder / stranger)
    for headers in [
        {},
        signed(sites, stranger),
        signed(sites, "a", signer="b"),
        signed(sites, "a", age_s=400),
        signed(sites, "a", age_s=-60),
        signed(sites, "a") | {"flwr-public-key": "é"},
        signed(sites, "a") | {"flwr-timestamp": "noon"},
    ]:
        assert post(sites, path, headers).status == 401
    assert post(sites, wire.HEARTBEAT, signed(sites, "a")).status == 200


def test_an_oversized_body_is_refused_before_any_of_it_is_sent(sites):
    huge = {"content-length": str(10**12)}
    assert post(sites, wire.PUSH, huge).status == 401
    assert post(sites, wire.PUSH, signed(sites, "a") | huge).status == 409
    for path in [wire.PULL, wire.HEARTBEAT]:
        assert post(sites, path, signed(sites, "a") | huge).status == 413
        unmeasured = signed(sites, "a") | {"transfer-encoding": "chunked"}
        assert post(sites, path, unmeasured).status == 411


def test_an_oversized_header_is_refused(sites):
    status = 400
    with suppress(OSError):  # the server may hang up while we are still sending
        headers = signed(sites, "a") | {"padding": "x" * 2_000_000}
        status = post(sites, wire.HEARTBEAT, headers).status
    assert status == 400


def test_a_site_cannot_read_or_answer_for_another(sites):
    with ThreadPoolExecutor(1) as pool:
        replies = pool.submit(exchange, sites.superlink, {"a": b"for a", "b": b"for b"})
        for_a = pull(sites, "a")
        as_a = PullMessagesRequest(node=Node(node_id=for_a.metadata.dst_node_id))
        for_b = pull(sites, "b", as_a.SerializeToString())
        assert wire.unwrap(for_b) == b"for b"

        from_b_as_a = encoded(for_a, wire.wrap(b"by b"))
        assert push(sites, "b", for_a, from_b_as_a) == 409
        assert push(sites, "b", for_b, from_b_as_a) == 200
        assert push(sites, "a", for_a, encoded(for_a, wire.wrap(b"by a"))) == 200
        assert replies.result() == {"a": b"by a", "b": b"by b"}


def test_malformed_and_repeated_replies_do_not_count(sites):
    with ThreadPoolExecutor(1) as pool:
        replies = pool.submit(exchange, sites.superlink, {"a": b"", "b": b""})
        request = pull(sites, "a")
        for body in [
            b"",
            b"\xff not a protocol buffer",
            PushMessagesRequest(messages_list=[{}]).SerializeToString(),
            encoded(request, RecordDict()),
            encoded(request, RecordDict({"sitecal": ConfigRecord({"payload": "text"})})),
        ]:
            assert push(sites, "a", request, body) == 400
        assert push(sites, "a", request, encoded(request, wire.wrap(b"first"))) == 200
        assert push(sites, "a", request, encoded(request, wire.wrap(b"second"))) == 409
        other = pull(sites, "b")
        push(sites, "b", other, encoded(other, wire.wrap(b"")))
        assert replies.result()["a"] == b"first"


def test_f2_a_reply_cut_off_in_mid_upload_is_asked_for_again(sites):
    with ThreadPoolExecutor(1) as pool:
        replies = pool.submit(exchange, sites.superlink, {"c": b"whole"})
        request = pull(sites, "c")
        body = encoded(request, wire.wrap(b"half" * 100))
        headers = signed(sites, "c") | {
            wire.REPLY_TO_HEADER: request.metadata.message_id,
            "content-length": str(len(body)),
        }
        with connect(sites) as stalled:
            stalled.request("POST", wire.PUSH, body[:200], headers)
            sites.thread("c", twice)
            assert replies.result() == {"c": b"wholewhole"}
