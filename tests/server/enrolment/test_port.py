"""What the real public port refuses, seen by a plain client."""

import http.client
import json
import socket
import ssl
from contextlib import ExitStack, closing

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES
from hypothesis import given
from hypothesis import strategies as st

from sitecal_client.enrolment.probe import probe
from sitecal_server.enrolment import routes
from sitecal_server.enrolment.registry import Registry
from sitecal_server.link import connections
from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.address import parse_address
from sitecal_shared.identity.enrolment import Join, Leave, Renew
from sitecal_shared.identity.invitation import load_invitation
from sitecal_shared.identity.node_key import load_node_key, new_node_key, public_text
from sitecal_shared.identity.roster import load_identity
from sitecal_shared.protocol.flower import wire
from sitecal_shared.protocol.flower.node import Node
from tests.deployment import enrol, invitation_for, serving
from tests.server.link.loopback import exchange, twice, until

pytestmark = pytest.mark.usefixtures("superlink")

ROUTES = [Join.route, Renew.route, Leave.route]


def post(coordinator, path, body=b"", headers=None):
    context = ssl.create_default_context(cafile=coordinator.tls_files.ca_certificate)
    address = coordinator.settings().address
    with closing(http.client.HTTPSConnection(address, context=context, timeout=30)) as connection:
        connection.request("POST", path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.read().decode()


def say(coordinator, message):
    return post(coordinator, message.route, message.model_dump_json().encode())


def public(node, identity):
    return {
        "node_key": public_text(node.public_key()),
        "identity": identity.public_key().public_bytes_raw().hex(),
    }


def idle(stack, coordinator):
    address = parse_address(coordinator.settings().address)
    return stack.enter_context(socket.create_connection(address, timeout=30))


def test_flowers_control_and_app_download_routes_are_absent(coordinator):
    paths = {path for _, path in PROTOBUF_REQUEST_TYPES} - {wire.PULL, wire.PUSH, wire.HEARTBEAT}
    assert {"/v1/fleet/get-fab", "/v1/control/start-run"} <= paths
    assert {post(coordinator, path)[0] for path in [*paths, "/", "/metrics"]} == {404}


def test_an_oversized_message_is_refused_before_any_of_it_is_sent(coordinator):
    for route in ROUTES:
        assert post(coordinator, route, headers={"content-length": "4097"})[0] == 413
        assert post(coordinator, route, headers={"transfer-encoding": "chunked"})[0] == 411


def test_a_malformed_message_is_refused_and_spends_nothing(coordinator, monkeypatch):
    monkeypatch.setattr(routes, "MOST_FAILURES", 1000)
    secret = load_invitation(invitation_for(coordinator, "North")).secret
    keys = [new_node_key(), Ed25519PrivateKey.generate()]
    good = Join(site="North", secret=secret, **public(*keys)).signed(keys)
    fields = good.model_dump(mode="json")
    wrong = st.sampled_from(
        [None, 7, [], "", "ab" * 32, "ecdsa-sha2-nistp384 AAAA", ["00"], fields["signatures"][:1]]
    )
    changed = st.builds(
        lambda key, value: json.dumps(fields | {key: value}).encode(),
        st.sampled_from([*fields, "extra"]),
        wrong,
    )

    @given(changed | st.binary(max_size=50) | st.just(b"[" * 4000))
    def check(body):
        assert post(coordinator, Join.route, body) == (400, "malformed")

    check()
    assert say(coordinator, good) == (200, "")


def test_only_a_keys_holder_can_enrol_renew_or_end_it(coordinator, tmp_path):
    north = enrol(coordinator, "North", tmp_path / "north")
    secret = load_invitation(invitation_for(coordinator, "South")).secret
    registry = Registry(coordinator)
    before = [enrolled] = registry.sites()
    own = [new_node_key(), Ed25519PrivateKey.generate()]
    for forged in [
        Leave(node_key=enrolled.node_key).signed(own[:1]),
        Renew(old_node_key=enrolled.node_key, **public(*own)).signed([*own, own[0]]),
        Join(site="South", secret=secret, **public(*own) | {"identity": enrolled.identity}).signed(
            own
        ),
    ]:
        assert say(coordinator, forged) == (400, "malformed")
    norths = [load_node_key(north.node_key), load_identity(north.identity)]
    shared = Join(site="South", secret=secret, **public(*norths)).signed(norths)
    assert say(coordinator, shared) == (403, "key-taken")
    assert registry.sites() == before


def test_failed_attempts_pause_enrolment_but_not_enrolled_sites(coordinator, tmp_path, monkeypatch):
    north = enrol(coordinator, "North", tmp_path / "north")
    statuses = [post(coordinator, Join.route, b"{}")[0] for _ in range(routes.MOST_FAILURES + 1)]
    assert statuses == [400] * routes.MOST_FAILURES + [429]
    with pytest.raises(SitecalError, match="too many attempts"):
        enrol(coordinator, "South", tmp_path / "south")
    assert probe(north).key_accepted

    monkeypatch.setattr(routes, "WINDOW_S", 0)
    assert probe(enrol(coordinator, "South", tmp_path / "south")).key_accepted


def test_one_host_holds_only_so_many_idle_connections(coordinator, monkeypatch):
    monkeypatch.setattr(connections, "MOST_STRANGERS_FROM_ONE_HOST", 3)
    monkeypatch.setattr(connections, "STRANGER_S", 1000)
    with ExitStack() as stack:
        *held, extra = (idle(stack, coordinator) for _ in range(4))
        assert extra.recv(1) == b""
        for connection in held:
            connection.setblocking(False)
            with pytest.raises(BlockingIOError):
                connection.recv(1)

    def answers():
        try:
            return post(coordinator, "/")[0] == 404
        except OSError:
            return False

    until(answers)


def test_idlers_make_room_for_a_site(coordinator, superlink, tmp_path, monkeypatch):
    site = enrol(coordinator, "North", tmp_path / "north")
    monkeypatch.setattr(connections, "MOST_STRANGERS", 3)
    monkeypatch.setattr(connections, "STRANGER_S", 1000)
    with ExitStack() as stack:
        oldest, *_ = [idle(stack, coordinator) for _ in range(3)]
        stack.enter_context(serving(site, twice))
        assert exchange(superlink, {"North": b"1"}) == {"North": b"11"}
        assert oldest.recv(1) == b""


def test_an_idler_is_dropped_and_a_waiting_site_is_not(
    coordinator, superlink, tmp_path, monkeypatch
):
    site = enrol(coordinator, "North", tmp_path / "north")
    monkeypatch.setattr(connections, "STRANGER_S", 1)
    contacts = []
    with ExitStack() as stack:
        stack.enter_context(serving(site, twice, on_contact=contacts.append))
        until(lambda: superlink._hub.wakers)
        contacts.clear()
        assert idle(stack, coordinator).recv(1) == b""
        exchange(superlink, {"North": b""})
        assert set(contacts) == {True}


def test_a_sites_oldest_connection_gives_way(coordinator, tmp_path, monkeypatch):
    site = enrol(coordinator, "North", tmp_path / "north")
    monkeypatch.setattr(connections, "MOST_FOR_ONE_SITE", 2)
    settings = coordinator.settings().address, site.ca_certificate, site.node_key
    with ExitStack() as stack:
        nodes = [stack.enter_context(closing(Node(*settings))) for _ in range(3)]
        for node in nodes:
            node.heartbeat()
        [oldest] = nodes[0].channel._sockets
        assert oldest.recv(1) == b""
