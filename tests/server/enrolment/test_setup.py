"""The coordinator's certificate: made, given by an institution, renewed and replaced."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption

from sitecal_client.enrolment.expiry import key_warnings
from sitecal_client.enrolment.probe import probe
from sitecal_client.enrolment.renewal import trust_authority
from sitecal_server.enrolment.expiry import expiry_warnings, tls_expiry
from sitecal_server.enrolment.port import open_public_port
from sitecal_server.enrolment.registry import Registry
from sitecal_server.enrolment.setup import renew_tls
from sitecal_shared.errors import SitecalError
from sitecal_shared.identity import tls
from sitecal_shared.identity.certificates import as_pem, authority_fingerprint, read_authority
from tests.deployment import enrol, invitation_for, make_coordinator, serving
from tests.server.link.loopback import exchange, twice
from tests.shared.identity.institution import Issuer


def days_until(moment):
    return round((moment - datetime.now(UTC)).total_seconds() / 86_400)


def test_init_never_replaces_a_coordinator(coordinator):
    authority = coordinator.tls_files.ca_certificate.read_bytes()
    with pytest.raises(SitecalError, match="already"):
        make_coordinator(coordinator.root)
    assert coordinator.tls_files.ca_certificate.read_bytes() == authority


@pytest.mark.parametrize(
    ("address", "listen"),
    [
        ("Coordinator.Example:8443", "0.0.0.0:8443"),
        ("[2001:db8::1]:443", "[::]:443"),
        ("localhost:8443", "localhost:8443"),
    ],
)
def test_it_listens_where_its_address_leads(tmp_path, address, listen):
    assert make_coordinator(tmp_path, address=address).settings().listen == listen


def test_the_certificate_is_renewed_while_both_sides_run(
    coordinator, superlink, tmp_path, monkeypatch
):
    site = enrol(coordinator, "North", tmp_path / "north")
    with serving(site, twice):
        exchange(superlink, {"North": b""})
        assert days_until(probe(site).tls_expires) == 825
        monkeypatch.setattr(tls, "CERTIFICATE_DAYS", 900)
        renew_tls(coordinator)
        assert probe(site).tls_expires == tls_expiry(coordinator)
        assert days_until(tls_expiry(coordinator)) == 900
        assert exchange(superlink, {"North": b"1"}) == {"North": b"11"}


def test_a_damaged_certificate_file_does_not_stop_the_port(
    coordinator, superlink, tmp_path, caplog
):
    coordinator.tls_files.server.write_text("damaged")
    assert probe(enrol(coordinator, "North", tmp_path / "north")).key_accepted
    assert caplog.text.count("The earlier one stays in use") == 1


def test_sites_stay_enrolled_under_a_new_authority(coordinator, superlink, tmp_path):
    site = enrol(coordinator, "North", tmp_path / "north")
    invitation_for(coordinator, "South")
    certificate = coordinator.tls_files.ca_certificate
    old = authority_fingerprint(read_authority(certificate))
    renew_tls(coordinator, new_authority=True)
    assert Registry(coordinator).invitations() == []

    with pytest.raises(SitecalError, match="does not have that fingerprint"):
        trust_authority(site, certificate, old)
    with pytest.raises(SitecalError, match="does not vouch for"):
        probe(site)
    trust_authority(site, certificate, authority_fingerprint(read_authority(certificate)))
    assert probe(site).key_accepted


def test_an_institutions_certificate_serves_and_is_renewed(tmp_path):
    issuer, other = Issuer(tmp_path), Issuer(tmp_path)
    given = issuer.issue()
    bundle = [other.root, issuer.root, other.intermediate, issuer.intermediate]
    given.chain.write_text(as_pem(certificate for _, certificate in bundle))
    coordinator = make_coordinator(tmp_path / "coordinator", institution=given)
    with open_public_port(coordinator):
        site = enrol(coordinator, "North", tmp_path / "north")
        assert site.ca_certificate.read_text() == as_pem([issuer.root[1]])

        with pytest.raises(SitecalError, match="give its new one"):
            renew_tls(coordinator)
        with pytest.raises(SitecalError, match="add --new-authority"):
            renew_tls(coordinator, institution=other.issue())
        with pytest.raises(SitecalError, match="would refuse"):
            renew_tls(coordinator, institution=issuer.issue("other.example"))
        assert days_until(probe(site).tls_expires) == 365

        renew_tls(coordinator, institution=issuer.issue(days=400))
        assert days_until(probe(site).tls_expires) == 400
    assert coordinator.tls_files.server.stat().st_mode & 0o777 == 0o600


def test_an_unfit_certificate_is_refused_and_init_can_be_run_again(tmp_path):
    issuer = Issuer(tmp_path)
    good = issuer.issue()
    for given, message in [
        (issuer.issue("other.example"), "mismatch"),
        (issuer.issue(days=-1, age_days=30), "expired"),
        (issuer.issue(encryption=BestAvailableEncryption(b"word")), "needs a password"),
        (replace(good, key=issuer.issue().key), "is not the key of"),
        (replace(good, chain=None), "lacks the certificate of 'CN=Issuing'"),
        (replace(good, certificate=good.key), "Cannot read a certificate"),
        (replace(good, key=tmp_path / "absent"), "Cannot read a private key"),
    ]:
        with pytest.raises(SitecalError, match=message):
            make_coordinator(tmp_path / "coordinator", institution=given)
    assert expiry_warnings(make_coordinator(tmp_path / "coordinator", institution=good)) == []


@pytest.mark.parametrize(
    ("days", "age_days", "warned"),
    [(61, 300, False), (59, 300, True), (50, 40, False), (29, 61, True)],
)
def test_the_certificates_expiry_warns_ahead(tmp_path, days, age_days, warned):
    given = Issuer(tmp_path).issue(days=days, age_days=age_days)
    warnings = expiry_warnings(make_coordinator(tmp_path / "coordinator", institution=given))
    assert [text.startswith("The TLS certificate expires") for text in warnings] == [True] * warned


def test_both_sides_warn_of_an_ageing_authority_and_old_keys(tmp_path, monkeypatch):
    given = Issuer(tmp_path, root_days=170).issue()
    coordinator = make_coordinator(tmp_path / "coordinator", institution=given)
    with open_public_port(coordinator):
        site = enrol(coordinator, "North", tmp_path / "north")
    assert days_until(tls_expiry(coordinator)) == 170
    [ours], [theirs] = expiry_warnings(coordinator), key_warnings(site)
    assert "authority expires in 169 day(s)" in ours
    assert "authority expires in 169 day(s)" in theirs

    monkeypatch.setattr("sitecal_server.enrolment.expiry.KEY_DAYS", 0)
    monkeypatch.setattr("sitecal_client.enrolment.expiry.KEY_DAYS", 0)
    assert "The keys of 'North' are over" in expiry_warnings(coordinator)[1]
    old, _ = key_warnings(site)
    assert "sitecal site renew" in old
