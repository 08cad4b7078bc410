"""Proxies, outages and wrong clocks."""

import os
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from email.utils import formatdate
from time import time

import pytest

from sitecal_client.enrolment.probe import probe
from sitecal_client.enrolment.renewal import renew_keys
from sitecal_server.enrolment.port import open_public_port
from sitecal_shared.errors import SitecalError
from tests.client.enrolment.proxy import connect_proxy
from tests.deployment import enrol, free_port, make_coordinator, serving
from tests.server.link.loopback import exchange, twice, until

HOST = "coordinator.invalid"  # resolves nowhere, so only the proxy can reach it


@pytest.fixture
def proxied(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    port = free_port()
    coordinator = make_coordinator(
        tmp_path / "coordinator", address=f"{HOST}:8443", listen=f"127.0.0.1:{port}"
    )
    with open_public_port(coordinator) as superlink, connect_proxy(port) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://lab:word@127.0.0.1:{proxy.server_address[1]}")
        yield proxy, superlink, enrol(coordinator, "North", tmp_path / "north")


def test_every_call_goes_through_the_proxy(proxied):
    proxy, superlink, site = proxied
    renew_keys(site)
    assert probe(site).key_accepted
    with serving(site, twice):
        assert exchange(superlink, {"North": b"1"}) == {"North": b"11"}
    assert {head.split("\r\n")[0] for head in proxy.requests} == {f"CONNECT {HOST}:8443 HTTP/1.1"}
    assert all(b64encode(b"lab:word").decode() in head for head in proxy.requests)


def test_a_refusing_or_miswritten_proxy_is_named(proxied, monkeypatch):
    proxy, _, site = proxied
    proxy.down.set()
    with pytest.raises(SitecalError, match="the proxy answered '502 Bad Gateway'"):
        probe(site)
    monkeypatch.setenv("HTTPS_PROXY", "unusable://lab:word@127.0.0.1")
    with pytest.raises(SitecalError, match="Write a proxy as") as refusal:
        probe(site)
    assert "word" not in str(refusal.value)


def test_f2_a_site_cut_off_for_minutes_in_mid_round_rejoins(proxied, monkeypatch):
    proxy, superlink, site = proxied
    contacts, calls = [], []

    def handle(request):
        calls.append(request)
        if len(calls) == 1:
            proxy.down.set()
        return b"reply %d" % len(calls)

    def waiting(names):
        if proxy.down.is_set() and False in contacts:
            monkeypatch.setattr(
                "flwr.server.superlink.linkstate.in_memory_linkstate.now",
                lambda: datetime.now(UTC) + timedelta(minutes=10),
            )
            assert superlink.present() == []
            proxy.down.clear()

    with serving(site, handle, on_contact=contacts.append):
        assert exchange(superlink, {"North": b"1"}, waiting=waiting) == {"North": b"reply 2"}
        until(lambda: contacts[-1])
    assert calls == [b"1", b"1"]
    assert superlink.present() == ["North"]


def test_a_probe_neither_fakes_presence_nor_disturbs_a_site(coordinator, superlink, tmp_path):
    site = enrol(coordinator, "North", tmp_path / "north")
    assert probe(site).key_accepted
    assert (superlink.present(), superlink.last_seen()) == ([], {})

    start, calls = datetime.now(UTC), []
    with serving(site, lambda request: calls.append(probe(site)) or b"done"):
        assert exchange(superlink, {"North": b""}) == {"North": b"done"}
    assert len(calls) == 1
    assert start < superlink.last_seen()["North"] < datetime.now(UTC)


def test_a_probe_names_an_absent_coordinator(coordinator, tmp_path):
    with open_public_port(coordinator):
        site = enrol(coordinator, "North", tmp_path / "north")
    with pytest.raises(SitecalError, match="Cannot reach the coordinator"):
        probe(site)


@pytest.mark.parametrize(("fast_s", "words"), [(90, "ahead of"), (-3600, "behind")])
def test_a_wrong_clock_is_told_from_a_wrong_key(
    coordinator, superlink, tmp_path, monkeypatch, fast_s, words
):
    site = enrol(coordinator, "North", tmp_path / "north")
    monkeypatch.setattr(
        "flwr.superlink.routers.fleet.node_auth.now",
        lambda: datetime.now(UTC) - timedelta(seconds=fast_s),
    )
    monkeypatch.setattr(
        "sitecal_server.link.listener.formatdate",
        lambda usegmt: formatdate(time() - fast_s, usegmt=usegmt),
    )
    found = probe(site)
    assert found.key_accepted
    assert found.clock_offset_s == pytest.approx(fast_s, abs=10)
    with serving(site, twice) as served, pytest.raises(SitecalError, match=f"clock is .* {words}"):
        served.result(30)
