"""Both ends of the real transport together: the contract for our use of Flower's internals."""

import gc
import os
import random
import subprocess
import sys
import textwrap
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sitecal_client.daemon import connection
from sitecal_server.link import superlink as superlink_module
from sitecal_server.link.link import SitesAbsent
from sitecal_server.link.superlink import open_superlink
from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.node_key import create_node_key
from sitecal_shared.identity.tls import TlsFiles, create_authority
from sitecal_shared.protocol.flower import wire
from tests.server.link.loopback import Loopback, exchange, hang, twice, until
from tests.server.link.recording import recording


@pytest.fixture
def sites(tmp_path, monkeypatch):
    monkeypatch.setattr(superlink_module, "WAITING_S", 0.05)
    with Loopback(tmp_path) as loopback:
        yield loopback


@pytest.fixture
def superlink(sites):
    return sites.enter_context(sites.coordinator())


def test_each_site_answers_its_own_request(sites, superlink):
    for site in "abc":
        sites.thread(site, lambda request, site=site: site.encode() + request)

    @settings(max_examples=25)
    @given(st.dictionaries(st.sampled_from("abc"), st.binary(max_size=300)))
    def check(requests):
        replies = exchange(superlink, requests)
        assert list(replies.items()) == [(s, s.encode() + r) for s, r in requests.items()]

    check()
    assert superlink.present() == ["a", "b", "c"]


def test_large_messages_cross_between_processes(sites, superlink):
    requests = {site: random.Random(site).randbytes(12_000_000) for site in "ab"}
    for site in requests:
        sites.process(site, twice)
    replies = exchange(superlink, requests, reply_limit=24_000_000)
    assert all(replies[site] == request * 2 for site, request in requests.items())


def test_f1_a_late_site_is_named_and_awaited(sites, superlink):
    sites.thread("a", twice)
    late = []

    def waiting(names):
        if list(names) == ["b"] and not late:
            late.append(sites.thread("b", twice))

    assert exchange(superlink, {"a": b"1", "b": b"2"}, waiting=waiting) == {"a": b"11", "b": b"22"}


def test_f2_a_site_killed_in_mid_request_gets_it_again_and_others_do_not(sites, superlink):
    marker = sites.folder / "working"
    victim = sites.process("a", partial(hang, marker))
    calls = []
    sites.thread("b", lambda request: calls.append(request) or b"once")

    def waiting(names):
        if marker.exists() and victim.is_alive():
            victim.kill()
            victim.join()
            sites.process("a", twice)

    replies = exchange(superlink, {"a": b"1", "b": b"2"}, waiting=waiting)
    assert replies == {"a": b"11", "b": b"once"}
    assert calls == [b"2"]


def test_a_site_outlasts_a_restart_of_the_coordinator(sites):
    with sites.coordinator() as first:
        sites.thread("a", twice)
        assert exchange(first, {"a": b"1"}) == {"a": b"11"}
    with sites.coordinator(port=int(first.address.split(":")[1])) as second:
        assert exchange(second, {"a": b"2"}) == {"a": b"22"}


def test_absent_sites_are_named_at_the_deadline(sites, superlink):
    sites.thread("b", twice)
    exchange(superlink, {"b": b""})
    with pytest.raises(SitesAbsent) as absent:
        exchange(superlink, dict.fromkeys("abc", b""), deadline_s=1.5)
    assert absent.value.sites == ("a", "c")


def test_a_reply_to_an_abandoned_request_is_never_taken_for_the_next(sites, superlink):
    working, release = threading.Event(), threading.Event()

    def slow(request):
        working.set()
        release.wait(30)
        return request * 2

    def abort(names):
        if working.is_set():
            raise KeyboardInterrupt

    sites.thread("a", slow)
    with pytest.raises(KeyboardInterrupt):
        exchange(superlink, {"a": bytes(100_000)}, reply_limit=200_000, waiting=abort)
    replies = exchange(superlink, {"a": b"new"}, reply_limit=6, waiting=lambda _: release.set())
    assert replies == {"a": b"newnew"}


def test_a_reply_that_flower_drops_is_asked_for_again(sites, superlink):
    stop = threading.Event()

    def waiting(names):
        if not stop.is_set():
            sites.thread("a", lambda request: stop.set() or b"dropped", stop=stop).result(30)
            hub = superlink._hub  # stands in for 20 seconds of silence before it is collected
            assert hub.state.deactivate_node(hub.node_ids["a"])
        elif not restarted:
            restarted.append(sites.thread("a", twice))

    restarted = []
    assert exchange(superlink, {"a": b"1"}, waiting=waiting) == {"a": b"11"}


def test_a_raising_handler_leaks_nothing_and_the_site_stays_up(sites, caplog):
    def handle(request):
        if request == b"fail":
            raise ValueError("patient MRN-4711 has no slide")
        return b"all is well"

    with recording() as seen, sites.coordinator() as superlink:
        sites.thread("a", handle)
        with pytest.raises(SitecalError, match="Site 'a' could not answer"):
            exchange(superlink, {"a": b"fail"})
        exchange(superlink, {"a": b""})

    assert "MRN-4711" in caplog.text
    assert seen.replies == [b"all is well"]
    for secret in [b"MRN-", b"ValueError", b"python", bytes(sites.folder)]:
        assert secret not in seen.raw
    assert {request.path for request in seen.requests} <= {wire.PULL, wire.PUSH, wire.HEARTBEAT}
    assert {name for request in seen.requests for name in request.headers} == {
        *("host", "content-type", "content-length", wire.REPLY_TO_HEADER),
        *("flwr-public-key", "flwr-signature", "flwr-timestamp"),
    }


@pytest.mark.parametrize("excess", [1, 20_000_000])
def test_a_reply_beyond_its_limit_is_refused(sites, superlink, excess):
    sites.thread("a", lambda request: bytes(int(request)))
    with pytest.raises(SitecalError, match="Site 'a' sent a reply larger"):
        exchange(superlink, {"a": b"%d" % (500 + excess)}, reply_limit=500)
    assert exchange(superlink, {"a": b"500"}, reply_limit=500) == {"a": bytes(500)}


@pytest.mark.parametrize("excess", [1, 20_000_000])
def test_a_request_beyond_its_limit_is_refused(sites, superlink, excess):
    sizes = []
    sites.thread("a", lambda request: sizes.append(len(request)) or b"", request_limit=lambda: 500)
    with pytest.raises(SitecalError, match="Site 'a' refused a request larger"):
        exchange(superlink, {"a": bytes(500 + excess)})
    exchange(superlink, {"a": bytes(500)})
    assert sizes == [500]


def test_a_message_too_large_for_flower_is_refused(superlink, monkeypatch):
    monkeypatch.setattr(wire, "MAX_PAYLOAD_BYTES", 10)
    with pytest.raises(SitecalError, match="11 bytes is over the limit"):
        exchange(superlink, {"a": bytes(11)})


def test_memory_does_not_grow_with_the_rounds(sites, superlink):
    sites.process("a", twice)

    def held_after(link, rounds):
        for _ in range(rounds):
            link.exchange({"a": os.urandom(10_000)}, reply_limit=20_000)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        held = superlink.run(
            lambda link: [held_after(link, rounds) for rounds in (20, 150, 150, 150)], deadline_s=30
        )
    finally:
        tracemalloc.stop()
    # A few hundred bytes kept in each round would show in every span. One new buffer does not.
    assert min(late - early for early, late in pairwise(held)) < 50_000


def test_a_site_heartbeats_during_a_long_step(sites, monkeypatch):
    monkeypatch.setattr(connection, "HEARTBEAT_S", 0.05)

    def handle(request):
        until(lambda: sum(r.path == wire.HEARTBEAT for r in seen.requests) >= 2)
        return b"done"

    with recording() as seen, sites.coordinator() as superlink:
        sites.thread("a", handle)
        assert exchange(superlink, {"a": b""}) == {"a": b"done"}


def test_a_run_survives_a_long_pause_between_exchanges(sites, superlink, monkeypatch):
    sites.thread("a", twice)

    def main(link):
        tomorrow = datetime.now(UTC) + timedelta(days=1)
        monkeypatch.setattr("flwr.supercore.corestate.in_memory_corestate.now", lambda: tomorrow)
        return link.exchange({"a": b"1"}, reply_limit=2)

    assert superlink.run(main, deadline_s=10) == {"a": b"11"}


def test_stop_ends_a_waiting_site_without_the_coordinators_help(sites, superlink, monkeypatch):
    monkeypatch.setattr(wire, "HEARTBEAT_S", 1000)  # how long the coordinator holds a pull
    stop = threading.Event()
    served = sites.thread("a", twice, stop=stop)
    until(superlink.present)
    stop.set()
    assert served.result(30) is None


def test_a_request_in_hand_is_answered_before_stopping(sites, superlink):
    stop = threading.Event()
    served = sites.thread("a", lambda request: stop.set() or b"last", stop=stop)
    assert exchange(superlink, {"a": b""}) == {"a": b"last"}
    assert served.result(30) is None


def test_two_coordinators_run_at_once_in_other_threads(tmp_path):
    def study(name):
        with Loopback(tmp_path / name) as sites, sites.coordinator() as superlink:
            sites.thread("a", twice)
            return exchange(superlink, {"a": name.encode()})

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(study, "xy")) == [{"a": b"xx"}, {"a": b"yy"}]


def test_a_site_refuses_another_authoritys_certificate(sites, superlink):
    other = create_authority(sites.folder / "other", ["127.0.0.1"])
    with pytest.raises(SitecalError, match="does not vouch for"):
        sites.thread("a", twice, ca_certificate=other.ca_certificate).result(30)


def test_a_site_refuses_a_certificate_for_another_host(sites):
    sites.tls = create_authority(sites.folder / "other", ["coordinator.example"])
    with sites.coordinator(), pytest.raises(SitecalError, match="mismatch"):
        sites.thread("a", twice).result(30)


def test_a_site_with_an_unknown_key_is_told_so(sites, superlink):
    create_node_key(sites.folder / "stranger")
    with pytest.raises(SitecalError, match="does not accept the key"):
        sites.thread("stranger", twice).result(30)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"address": "https://127.0.0.1:1"}, "host:port"),
        ({"address": "127.0.0.1:port"}, "host:port"),
        ({"ca_certificate": Path(__file__)}, "Cannot read a certificate"),
        ({"node_key": Path(__file__)}, "Cannot read the site's key"),
    ],
)
def test_a_sites_wrong_setting_is_named(sites, superlink, mistake, message):
    with pytest.raises(SitecalError, match=message):
        sites.thread("a", twice, **mistake).result(30)


def test_a_coordinators_wrong_setting_is_named(sites, superlink):
    tls = sites.tls
    for mistake, message in [
        ({"port": int(superlink.address.split(":")[1])}, "Cannot listen"),
        ({"tls": TlsFiles(sites.folder)}, "Cannot load the TLS certificate"),
    ]:
        arguments = {"tls": tls, "node_keys": sites.keys} | mistake
        with pytest.raises(SitecalError, match=message), open_superlink(**arguments):
            pass
    with pytest.raises(SitecalError, match="no key for site 'z'"):
        exchange(superlink, {"z": b""})


def test_it_leaves_no_trace_and_opens_one_port(tmp_path):
    script = """
        import signal, sys, threading
        from pathlib import Path

        calls = []
        def audit(event, arguments):
            if event in ("socket.bind", "socket.connect"):
                calls.append((event, arguments[1][0]))
        def handlers():
            return [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]

        before = handlers()
        from tests.server.link.loopback import Loopback, exchange, twice
        import sitecal_server.link.superlink
        from flwr.supercore import telemetry
        sys.addaudithook(audit)
        with Loopback(Path(sys.argv[1])) as sites, sites.coordinator() as superlink:
            sites.thread("a", twice)
            assert exchange(superlink, {"a": b"1"}) == {"a": b"11"}
            assert handlers() == before
        assert telemetry.FLWR_TELEMETRY_ENABLED == "0"
        assert calls.count(("socket.bind", "127.0.0.1")) == 1, calls
        assert {host for _, host in calls} == {"127.0.0.1"}, calls
        assert threading.active_count() == 1 and "torch" not in sys.modules
    """
    home = tmp_path / "home"
    home.mkdir()
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script), tmp_path],
        cwd=Path(__file__).parents[3],
        env=os.environ | {"HOME": str(home), "FLWR_TELEMETRY_ENABLED": "1"},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert not list(home.iterdir())
