import time
from contextlib import closing
from email.utils import formatdate

import pytest

from sitecal_client.readiness import connection
from sitecal_server.enrolment.port import open_public_port
from sitecal_server.enrolment.registry import Registry
from sitecal_server.link import listener
from sitecal_shared.identity import tls
from tests.client.readiness.sites import findings
from tests.deployment import enrol, make_coordinator

SUBJECTS = ("Connection", "Clock", "TLS")


def statuses(site):
    found = findings(site)
    return tuple(found[subject].status for subject in SUBJECTS)


def test_enrolled_then_revoked_then_unreachable(tmp_path):
    coordinator = make_coordinator(tmp_path / "coordinator")
    with open_public_port(coordinator):
        site = enrol(coordinator, "North", tmp_path / "site")
        ledger = site.ledger.read_bytes()
        assert statuses(site) == ("ok", "ok", "ok")
        assert site.ledger.read_bytes() == ledger
        with closing(Registry(coordinator)) as registry:
            registry.revoke("North")
        assert statuses(site) == ("failed", "ok", "ok")
    assert statuses(site) == ("failed", "skipped", "skipped")


@pytest.mark.parametrize(
    ("fast_s", "status", "words"),
    [(60, "failed", "ahead of"), (-60, "warning", "behind"), (-600, "failed", "behind")],
)
def test_the_clock_is_compared_with_the_coordinators(tmp_path, monkeypatch, fast_s, status, words):
    monkeypatch.setattr(listener, "formatdate", lambda **k: formatdate(time.time() - fast_s, **k))
    coordinator = make_coordinator(tmp_path / "coordinator")
    with open_public_port(coordinator):
        finding = findings(enrol(coordinator, "North", tmp_path / "site"))["Clock"]
    assert finding.status == status
    assert words in finding.text


def test_the_clocks_limits_are_flowers():
    from flwr.common.constant import SYSTEM_TIME_TOLERANCE, TIMESTAMP_TOLERANCE

    assert connection.MOST_FAST_S == SYSTEM_TIME_TOLERANCE
    assert connection.MOST_SLOW_S == SYSTEM_TIME_TOLERANCE + TIMESTAMP_TOLERANCE


def test_a_certificate_near_its_end_warns(tmp_path, monkeypatch):
    monkeypatch.setattr(tls, "CERTIFICATE_DAYS", 10)
    coordinator = make_coordinator(tmp_path / "coordinator")
    with open_public_port(coordinator):
        assert statuses(enrol(coordinator, "North", tmp_path / "site")) == ("ok", "ok", "warning")
