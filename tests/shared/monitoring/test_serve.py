import os
import socket
import subprocess
import sys
import threading

import grpc
import httpx
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client import CollectorRegistry, Gauge

from sitecal_shared.errors import SitecalError
from sitecal_shared.monitoring.health import is_serving
from sitecal_shared.monitoring.serve import Listening, monitored
from sitecal_shared.monitoring.settings import MonitoringSettings, host_and_port
from sitecal_shared.settings_file import validated

ANY_PORT = "127.0.0.1:0"
Status = health_pb2.HealthCheckResponse


def serving(healthy=lambda: True, registry=None, **addresses):
    return monitored(MonitoringSettings(**addresses), registry or CollectorRegistry(), healthy)


def test_nothing_listens_by_default():
    threads = set(threading.enumerate())
    with serving() as listening:
        assert listening == Listening(metrics=None, health=None)
        assert set(threading.enumerate()) <= threads


def test_metrics_are_the_registrys_own_and_the_ports_are_freed():
    registry = CollectorRegistry()
    Gauge("sitecal_connected", "Connected", registry=registry).set(1)
    with serving(registry=registry, metrics=ANY_PORT, health=ANY_PORT) as first:
        page = httpx.get(f"http://{first.metrics}/metrics", trust_env=False).text
        assert is_serving(first.health)
    assert [line for line in page.splitlines() if line[0] != "#"] == ["sitecal_connected 1.0"]
    with serving(metrics=first.metrics, health=first.health) as again:
        assert again == first


def test_health_follows_the_daemon_for_checks_and_watchers():
    well = threading.Event()
    well.set()
    with serving(well.is_set, health=ANY_PORT) as listening:
        assert is_serving(listening.health)
        direct = [("grpc.enable_http_proxy", 0)]
        with grpc.insecure_channel(listening.health, options=direct) as channel:
            request = health_pb2.HealthCheckRequest()
            changes = health_pb2_grpc.HealthStub(channel).Watch(request, timeout=60)
            assert next(changes).status == Status.SERVING
            well.clear()
            assert next(changes).status == Status.NOT_SERVING
        assert not is_serving(listening.health)


def test_a_health_check_that_raises_is_not_serving_and_is_logged_once(caplog):
    with serving(lambda: 1 / 0, health=ANY_PORT) as listening:
        assert [is_serving(listening.health) for _ in range(3)] == [False] * 3
    assert caplog.text.count("ZeroDivisionError") == 1


@pytest.mark.parametrize("key", ["metrics", "health"])
def test_a_port_in_use_is_named(key):
    with serving(**{key: ANY_PORT}) as first:
        taken = getattr(first, key)
        cause = rf"{key} on {taken}: Address already in use.*monitoring\.{key}"
        with pytest.raises(SitecalError, match=cause), serving(**{key: taken}):
            pass


def test_a_containers_check_asks_the_address_in_the_environment(monkeypatch):
    monkeypatch.setenv("SITECAL_HEALTH", ANY_PORT)
    well = threading.Event()
    with serving(well.is_set) as listening, socket.create_server(("127.0.0.1", 0)) as proxy:
        variables = {
            "SITECAL_HEALTH": listening.health,
            "https_proxy": f"http://127.0.0.1:{proxy.getsockname()[1]}",
            "no_proxy": "",
        }

        def check():
            command = [sys.executable, "-m", "sitecal_shared.monitoring.health"]
            return subprocess.run(command, env=os.environ | variables, capture_output=True)

        assert check().returncode == 1
        well.set()
        assert check().returncode == 0


@pytest.mark.parametrize("address", ["9464", ":9464", "host", "host:70000", "http://host:1"])
def test_an_address_needs_its_host_and_port(address, monkeypatch):
    with pytest.raises(SitecalError, match=r"metrics: .* is not host:port"):
        validated(MonitoringSettings, {"metrics": address}, source="site.toml")
    monkeypatch.setenv("SITECAL_METRICS", address)
    with pytest.raises(SitecalError, match="SITECAL_METRICS"):
        MonitoringSettings().with_environment()


def test_an_ipv6_host_is_in_brackets():
    assert host_and_port("[::1]:9464") == ("::1", 9464)
