import ipaddress
import subprocess
import sys

import pytest
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store, VerificationError

from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.node_key import create_node_key, load_node_key, public_text
from sitecal_shared.identity.tls import create_authority


def test_the_certificate_is_valid_for_its_hosts_alone(tmp_path):
    tls = create_authority(tmp_path, ["Coordinator.Example", "192.0.2.7", "::1"])
    authority, certificate = (
        x509.load_pem_x509_certificate(path.read_bytes())
        for path in [tls.ca_certificate, tls.server]
    )

    def verify(subject):
        verifier = PolicyBuilder().store(Store([authority])).build_server_verifier(subject)
        return verifier.verify(certificate, [])

    addresses = [x509.IPAddress(ipaddress.ip_address(host)) for host in ["192.0.2.7", "::1"]]
    for subject in [x509.DNSName("coordinator.example"), *addresses]:
        assert verify(subject) == [certificate, authority]
    with pytest.raises(VerificationError):
        verify(x509.DNSName("other.example"))


@pytest.mark.parametrize("hosts", [[], [""], ["host:8000"], ["https://host"], ["hôpital.example"]])
def test_a_wrong_host_is_refused_and_nothing_is_written(tmp_path, hosts):
    with pytest.raises(SitecalError, match="host"):
        create_authority(tmp_path, hosts)
    assert not list(tmp_path.iterdir())


def test_secrets_are_the_owners_alone_and_never_overwritten(tmp_path):
    create_authority(tmp_path, ["localhost"])
    create_node_key(tmp_path / "node")
    secrets = {p: p.read_bytes() for p in tmp_path.iterdir() if b"PRIVATE" in p.read_bytes()}
    assert [path.stat().st_mode & 0o777 for path in secrets] == [0o600] * 3

    with pytest.raises(SitecalError, match="already holds"):
        create_authority(tmp_path, ["localhost"])
    with pytest.raises(SitecalError, match="never overwritten"):
        create_node_key(tmp_path / "node")
    assert all(path.read_bytes() == content for path, content in secrets.items())


def test_a_node_key_matches_its_public_text(tmp_path):
    text = create_node_key(tmp_path / "node")
    assert text.startswith("ecdsa-sha2-nistp384 ")
    assert text == public_text(load_node_key(tmp_path / "node").public_key())


def test_making_keys_needs_no_flower():
    code = (
        "import sys, sitecal_shared.identity.node_key, sitecal_shared.identity.tls;"
        "sys.exit('flwr' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
