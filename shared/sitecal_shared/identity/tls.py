"""The coordinator's own certificate authority, and its TLS certificate."""

import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from sitecal_shared.errors import SitecalError
from sitecal_shared.storage.atomic import write_bytes

AUTHORITY_DAYS = 3650
CERTIFICATE_DAYS = 825

_HOST_NAME = re.compile(r"(?=.{1,253}$)[a-z0-9_-]+(\.[a-z0-9_-]+)*")


@dataclass(frozen=True)
class TlsFiles:
    ca_certificate: Path
    certificate: Path
    key: Path


def create_authority(folder: Path, hosts: Sequence[str]) -> TlsFiles:
    """Make an authority, and a certificate for the names and addresses that sites will dial."""
    if not hosts:
        raise SitecalError(
            "A TLS certificate needs a host. Give the coordinator's name or address."
        )
    names = [_alternative_name(host) for host in hosts]
    files = TlsFiles(folder / "ca.crt", folder / "server.crt", folder / "server.key")
    if files.ca_certificate.exists():
        raise SitecalError(
            f"{folder} already holds a certificate authority, which sites may trust. "
            "Use another folder."
        )

    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    authority = _draft(ca_key, ca_key, AUTHORITY_DAYS)
    certificate = (
        _draft(key, ca_key, CERTIFICATE_DAYS)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
    )
    for path, secret in [(folder / "ca.key", ca_key), (files.key, key)]:
        pem = secret.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        write_bytes(path, pem, secret=True)
    # The authority's certificate comes last: with it, the folder is complete.
    for path, draft in [(files.certificate, certificate), (files.ca_certificate, authority)]:
        write_bytes(path, draft.sign(ca_key, hashes.SHA256()).public_bytes(Encoding.PEM))
    return files


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if _HOST_NAME.fullmatch(host.lower()):
            return x509.DNSName(host.lower())
    raise SitecalError(
        f"{host!r} is not a host name or an IP address. Write it in ASCII, with no scheme or port."
    )


def _draft(
    key: ec.EllipticCurvePrivateKey, ca_key: ec.EllipticCurvePrivateKey, days: int
) -> x509.CertificateBuilder:
    """What strict X.509 checks ask of every certificate."""
    is_ca = key is ca_key
    key_id = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
    ca_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key())
    usage = x509.KeyUsage(
        digital_signature=not is_ca,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    issuer = _name("sitecal authority")
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(issuer if is_ca else _name("sitecal coordinator"))
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # a site's clock may be behind
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.BasicConstraints(is_ca, 0 if is_ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(key_id, critical=False)
        .add_extension(ca_id, critical=False)
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])
