"""Inviting and revoking, against a running port."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sitecal_client.enrolment.joining import join
from sitecal_client.enrolment.probe import probe
from sitecal_client.enrolment.renewal import renew_keys
from sitecal_client.folder import SiteFolder
from sitecal_server.enrolment import inviting
from sitecal_server.enrolment.registry import Registry
from sitecal_server.folder import CoordinatorFolder
from sitecal_server.link.link import SitesAbsent
from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.invitation import load_invitation, save_invitation
from sitecal_shared.identity.node_key import create_node_key
from sitecal_shared.identity.roster import public_identity
from tests.deployment import enrol, invitation_for, serving
from tests.server.link.loopback import exchange, twice, until


def join_as(root, invitation):
    return join(SiteFolder(root), invitation, cases=root.parent, features=root.parent)


def test_the_roster_holds_active_sites_under_any_spelling(coordinator, superlink, tmp_path):
    registry = Registry(coordinator)
    with pytest.raises(SitecalError, match="No site is active"):
        registry.roster()
    north = enrol(coordinator, " St  Mary’s ", tmp_path / "north")
    enrol(coordinator, "South", tmp_path / "south")
    invitation_for(coordinator, "East")
    assert registry.revoke("SOUTH") == "South"

    expected = {"St Mary’s": public_identity(north.identity)}
    assert registry.roster().identities == registry.roster(["st mary's"]).identities == expected
    assert [invitation.name for invitation in registry.invitations()] == ["East"]
    for name, message in [("south", "'South' was revoked"), ("East", "No site has joined as")]:
        with pytest.raises(SitecalError, match=message):
            registry.roster([name])
    with pytest.raises(SitecalError, match="enrolled already"):
        invitation_for(coordinator, "ST MARY'S")
    with pytest.raises(SitecalError, match="nothing was revoked"):
        registry.revoke("West")


def test_secrets_are_the_owners_alone_and_only_a_hash_is_kept(coordinator, superlink, tmp_path):
    invitation = invitation_for(coordinator, "North")
    join_as(tmp_path / "north", invitation)
    secret = load_invitation(invitation).secret
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in files if secret.encode() in path.read_bytes()] == [invitation]

    secrets = {path for path in files if b"PRIVATE KEY" in path.read_bytes()}
    secrets |= {invitation, *tmp_path.glob("north/keys/*"), *tmp_path.glob("*/*.sqlite*")}
    assert {"ca.key", "server.pem", "node", "identity", "split"} < {path.name for path in secrets}
    assert {path.stat().st_mode & 0o777 for path in secrets} == {0o600}


@pytest.mark.parametrize("fate", ["been used", "expired", "revoked", "replaced", "did not issue"])
def test_a_dead_invitation_is_refused(coordinator, superlink, tmp_path, fate):
    registry = Registry(coordinator)
    invitation = invitation_for(coordinator, "North", days=1e-9 if fate == "expired" else 1)
    if fate == "been used":
        join_as(tmp_path / "first", invitation)
    elif fate == "revoked":
        registry.revoke("north")
    elif fate == "replaced":
        invitation_for(coordinator, "NORTH")
    elif fate == "did not issue":
        renamed = load_invitation(invitation).model_copy(update={"site": "South"})
        save_invitation(invitation, renamed)
    before = registry.sites()

    with pytest.raises(SitecalError, match=fate):
        join_as(tmp_path / "site", invitation)
    assert registry.sites() == before
    assert not (tmp_path / "site/site.toml").exists()
    assert not list((tmp_path / "site/keys").iterdir())


def test_of_racing_joins_exactly_one_wins(coordinator, superlink, tmp_path):
    invitation = invitation_for(coordinator, "North")
    start = threading.Barrier(4)

    def race(name):
        start.wait()
        join_as(tmp_path / name, invitation)
        return SiteFolder(tmp_path / name)

    with ThreadPoolExecutor(4) as pool:
        attempts = [pool.submit(race, name) for name in "abcd"]
    [winner] = [attempt.result() for attempt in attempts if not attempt.exception()]
    assert sum("has been used" in str(attempt.exception()) for attempt in attempts) == 3
    assert Registry(coordinator).roster().identities == {"North": public_identity(winner.identity)}


def test_an_unknown_key_is_refused(coordinator, superlink, tmp_path):
    site = enrol(coordinator, "North", tmp_path / "north")
    site.node_key.unlink()
    create_node_key(site.node_key)
    assert not probe(site).key_accepted
    with serving(site, twice) as served, pytest.raises(SitecalError, match="unknown there"):
        served.result(30)


def test_a_waiting_site_gets_nothing_once_revoked(coordinator, superlink, tmp_path):
    site = enrol(coordinator, "North", tmp_path / "north")
    seen = []
    with serving(site, lambda request: seen.append(request) or b"") as served:
        until(lambda: superlink._hub.wakers)
        Registry(coordinator).revoke("North")
        assert superlink.present() == []
        with pytest.raises(SitesAbsent):
            exchange(superlink, {"North": b"weights"}, deadline_s=1)
        with pytest.raises(SitecalError, match="revoked"):
            served.result(30)
    assert seen == []
    with pytest.raises(SitecalError, match="revoked"):
        renew_keys(site)


def test_the_reply_of_a_site_revoked_in_mid_step_does_not_count(coordinator, superlink, tmp_path):
    site = enrol(coordinator, "North", tmp_path / "north")

    def handle(request):
        Registry(coordinator).revoke("North")
        return b"late"

    def waiting(names):
        if served.done():
            served.result()

    with serving(site, handle) as served, pytest.raises(SitecalError, match="revoked"):
        exchange(superlink, {"North": b""}, waiting=waiting)


def test_a_wrong_invitation_is_not_written(coordinator, tmp_path, monkeypatch):
    monkeypatch.setattr(inviting, "MAX_SITES", 1)
    taken = invitation_for(coordinator, "North")
    new = tmp_path / "new"
    for name, out, days, message in [
        (" ", new, 1, "1 to 200"),
        ("a\x1b[2J", new, 1, "control"),
        ("a\u202eb", new, 1, "control"),
        ("a\udcff", new, 1, "control"),
        ("North", new, float("nan"), "at most 90"),
        ("North", new, 91, "at most 90"),
        ("North", taken, 1, "exists"),
        ("South", new, 1, "the limit"),
    ]:
        with pytest.raises(SitecalError, match=message):
            inviting.invite(coordinator, name, out, days=days)
    with pytest.raises(OSError):
        inviting.invite(coordinator, "NORTH", taken / "inside a file", days=1)
    assert not new.exists()
    assert [invitation.name for invitation in Registry(coordinator).invitations()] == ["North"]


def test_a_wrong_folder_gains_no_registry(tmp_path):
    with pytest.raises(SitecalError, match="not a coordinator's folder"):
        Registry(CoordinatorFolder(tmp_path))
    assert not list(tmp_path.iterdir())
