"""A site joins, renews and leaves, whatever interrupts it."""

import hashlib
import itertools
import shutil
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

from sitecal_client.cases.columns import Columns
from sitecal_client.enrolment.expiry import key_warnings
from sitecal_client.enrolment.joining import join
from sitecal_client.enrolment.leaving import leave
from sitecal_client.enrolment.probe import probe
from sitecal_client.enrolment.renewal import renew_keys
from sitecal_client.folder import Policy, SiteFolder
from sitecal_client.ledger import Ledger
from sitecal_server.enrolment.port import open_public_port
from sitecal_server.enrolment.registry import Registry
from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.channel import Channel, Unreachable
from sitecal_shared.identity.roster import public_identity
from tests.deployment import SPLIT_KEY, enrol, invitation_for, make_coordinator, serving
from tests.server.link.loopback import exchange, twice, until
from tests.server.link.recording import recording


@contextmanager
def reply_lost():
    send = Channel.send

    def lose(channel, request):
        if not request.url.path.startswith("/v1/enrolment/"):
            return send(channel, request)
        with send(channel, request):
            raise Unreachable("the line dropped")

    with mock.patch.object(Channel, "send", lose), pytest.raises(SitecalError, match="dropped"):
        yield


def crashes(action, *, at):
    """Whether `action` lived to give `at` files their names, and died before the next."""
    count, rename = itertools.count(), Path.replace

    def fragile(path, target):
        if next(count) == at:
            raise KeyboardInterrupt
        return rename(path, target)

    with mock.patch.object(Path, "replace", fragile):
        try:
            action()
        except KeyboardInterrupt:
            return True
    return False


def assert_enrolled(coordinator, site):
    name = site.settings().name
    assert Registry(coordinator).roster([name]).identities == {name: public_identity(site.identity)}
    assert probe(site).key_accepted
    assert {path.name for path in site.node_key.parent.iterdir()} == {"node", "identity", "split"}


def test_join_writes_settings_and_a_split_key_of_its_own(
    coordinator, superlink, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("cases.csv").touch()
    columns = Columns(label='Dx "final"', groups={"sex": "Gender"})
    north, south = SiteFolder(Path("north")), SiteFolder(Path("south"))
    for name, site in [('N"orth', north), ("South", south)]:
        invitation = invitation_for(coordinator, name)
        join(site, invitation, cases=Path("cases.csv"), features=Path(), columns=columns)
        settings = site.settings()
        assert (settings.name, settings.cases) == (name, tmp_path / "cases.csv")
        assert (settings.columns, settings.policy) == (columns, Policy())
    assert len(north.split_key()) == 32
    assert north.split_key() != south.split_key()


def test_a_wrong_path_spends_no_invitation(coordinator, superlink, tmp_path):
    invitation, site = invitation_for(coordinator, "North"), SiteFolder(tmp_path / "north")
    with pytest.raises(SitecalError, match="Check --cases"):
        join(site, invitation, cases=tmp_path / "absent.csv", features=tmp_path)
    with pytest.raises(SitecalError, match="Give --cases, and any --features"):
        join(site, invitation)
    assert not site.root.exists()
    assert len(Registry(coordinator).invitations()) == 1


def test_everything_sent_is_in_the_ledger_and_no_private_key_is_sent(coordinator, tmp_path):
    with recording() as seen, open_public_port(coordinator):
        site = enrol(coordinator, "North", tmp_path / "north")
        secrets = [site.identity.read_bytes()]
        renew_keys(site)
        secrets.append(site.identity.read_bytes())
        leave(site)
    recorded = [entry.disclosure for entry in Ledger(site.ledger).entries]
    assert len(recorded) == 3
    assert [hashlib.sha256(r.body).hexdigest() for r in seen.requests] == [
        disclosure.sha256 for disclosure in recorded
    ]
    assert b"PRIVATE" not in seen.raw
    assert not any(secret.hex().encode() in seen.raw for secret in secrets)


def test_a_wrong_server_never_sees_the_invitation(coordinator, tmp_path):
    impostor = make_coordinator(tmp_path / "impostor", address=coordinator.settings().address)
    with (
        recording() as seen,
        open_public_port(impostor),
        pytest.raises(SitecalError, match="does not vouch for"),
    ):
        enrol(coordinator, "North", tmp_path / "north")
    assert seen.raw == b""


def test_join_can_be_run_again_after_an_outage_a_lost_reply_or_success(coordinator, tmp_path):
    invitation, site = invitation_for(coordinator, "North"), SiteFolder(tmp_path / "north")
    data = {"cases": tmp_path, "features": tmp_path}
    with pytest.raises(SitecalError, match="Cannot reach"):
        join(site, invitation, **data)
    with open_public_port(coordinator):
        with reply_lost():
            join(site, invitation, **data)
        assert Registry(coordinator).invitations() == []
        join(site, invitation, **data)
        keys = {path: path.read_bytes() for path in site.node_key.parent.iterdir()}
        join(site, invitation, **data)
        assert {path: path.read_bytes() for path in keys} == keys
        assert_enrolled(coordinator, site)


def test_each_command_can_be_run_again_after_a_crash_at_any_write(coordinator, superlink, tmp_path):
    for at in itertools.count():
        name = f"Site {at}"
        invitation, site = invitation_for(coordinator, name), SiteFolder(tmp_path / name)

        def join_site(site=site, invitation=invitation):
            join(site, invitation, cases=tmp_path, features=tmp_path)

        crashed = crashes(join_site, at=at)
        join_site()
        assert_enrolled(coordinator, site)
        crashed |= crashes(lambda site=site: renew_keys(site), at=at)
        renew_keys(site)
        assert_enrolled(coordinator, site)
        crashed |= crashes(lambda site=site: leave(site), at=at)
        assert leave(site) is None
        if not crashed:
            break
    assert at > 5
    assert {site.state for site in Registry(coordinator).sites()} == {"left"}


def test_keys_are_renewed_under_a_running_site_even_in_mid_step(coordinator, superlink, tmp_path):
    site = enrol(coordinator, "North", tmp_path / "north")
    before = SiteFolder(shutil.copytree(site.root, tmp_path / "before"))
    calls = []

    def handle(request):
        calls.append(request)
        if request == b"renew":
            renew_keys(site)
        return request * 2

    with serving(site, handle):
        until(lambda: superlink._hub.wakers)
        renew_keys(site)
        assert exchange(superlink, {"North": b"renew"}) == {"North": b"renewrenew"}
    assert calls == [b"renew"]
    assert_enrolled(coordinator, site)
    assert public_identity(site.identity) != public_identity(before.identity)
    assert site.split_key() == SPLIT_KEY
    assert not probe(before).key_accepted
    with pytest.raises(SitecalError, match="revoked or replaced"):
        renew_keys(before)


def test_a_running_site_outlasts_a_renewal_whose_reply_was_lost(coordinator, superlink, tmp_path):
    site = enrol(coordinator, "North", tmp_path / "north")
    with reply_lost():
        renew_keys(site)
    assert "interrupted" in key_warnings(site)[0]
    contacts = []
    with serving(site, twice, on_contact=contacts.append):
        until(lambda: contacts.count(False) > 2)
        renew_keys(site)
        assert exchange(superlink, {"North": b"1"}) == {"North": b"11"}
    assert key_warnings(site) == []


def test_a_site_that_lost_its_keys_is_invited_back_into_its_folder(
    coordinator, superlink, tmp_path
):
    site = enrol(coordinator, "North", tmp_path / "north")
    edited = site.settings_file.read_text().replace("cohort = 3", "cohort = 5  # says the board")
    site.settings_file.write_text(edited)
    site.study("kidney").root.mkdir(parents=True)
    site.node_key.unlink()
    Registry(coordinator).revoke("North")
    join(site, invitation_for(coordinator, "NORTH"))
    assert_enrolled(coordinator, site)
    assert (site.settings_file.read_text(), site.split_key()) == (edited, SPLIT_KEY)

    shutil.rmtree(site.node_key.parent)
    Registry(coordinator).revoke("North")
    invitation = invitation_for(coordinator, "North")
    with pytest.raises(SitecalError, match="would move patients"):
        join(site, invitation)
    join(site, invitation, new_split_key=True)
    assert_enrolled(coordinator, site)
    assert len(Ledger(site.ledger).entries) == 3


def test_another_sites_or_coordinators_invitation_changes_nothing(coordinator, superlink, tmp_path):
    site = enrol(coordinator, "North", tmp_path / "north")
    with pytest.raises(SitecalError, match=r"belongs to site 'North'.*a new folder"):
        join(site, invitation_for(coordinator, "South"))
    with pytest.raises(SitecalError, match="another coordinator"):
        join(site, invitation_for(make_coordinator(tmp_path / "other"), "North"))
    assert_enrolled(coordinator, site)


def test_a_site_leaves_offline_and_tells_the_coordinator_later(coordinator, tmp_path):
    with open_public_port(coordinator):
        site = enrol(coordinator, "North", tmp_path / "north")
        with reply_lost():
            renew_keys(site)
    site.releases.mkdir()
    assert "Cannot reach" in leave(site)
    assert site.settings().coordinator is None
    assert not list(site.node_key.parent.glob("node*"))
    assert site.releases.exists()
    assert site.split_key() == SPLIT_KEY

    with open_public_port(coordinator):
        assert leave(site) is None
        assert [each.state for each in Registry(coordinator).sites()] == ["left"]
        join(site, invitation_for(coordinator, "North"))
        assert_enrolled(coordinator, site)
