"""The coordinator's own certificate authority, and its TLS certificate."""

import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.address import ip_of, is_host
from sitecal_shared.identity.certificates import as_pem, read_certificates
from sitecal_shared.storage.atomic import write_bytes

AUTHORITY_DAYS = 3650
CERTIFICATE_DAYS = 825


@dataclass(frozen=True)
class TlsFiles:
    folder: Path

    @property
    def ca_certificate(self) -> Path:
        return self.folder / "ca.crt"

    @property
    def ca_key(self) -> Path:
        return self.folder / "ca.key"

    @property
    def server(self) -> Path:
        """The key and its certificates in one file, so that a renewal replaces both or neither."""
        return self.folder / "server.pem"


def create_authority(folder: Path, hosts: Sequence[str], *, replace: bool = False) -> TlsFiles:
    """Make an authority, and a certificate for the names and addresses that sites will dial."""
    names = _alternative_names(hosts)
    files = TlsFiles(folder)
    if files.ca_certificate.exists() and not replace:
        raise SitecalError(
            f"{folder} already holds a certificate authority, which sites may trust. "
            "Use another folder."
        )
    ca_key = ec.generate_private_key(ec.SECP256R1())
    authority = _draft(ca_key, ca_key, AUTHORITY_DAYS).sign(ca_key, hashes.SHA256())
    write_bytes(files.ca_key, _private_pem(ca_key), secret=True)
    _issue(files, ca_key, names)
    # The authority's certificate comes last: with it, the folder is complete.
    write_bytes(files.ca_certificate, as_pem([authority]).encode())
    return files


def renew_certificate(files: TlsFiles, hosts: Sequence[str]) -> None:
    """A new key and certificate, under the authority that sites already trust."""
    authority = read_certificates(files.ca_certificate)[0]
    try:
        ca_key = load_pem_private_key(files.ca_key.read_bytes(), password=None)
    except (FileNotFoundError, ValueError):
        ca_key = None
    if not isinstance(ca_key, ec.EllipticCurvePrivateKey) or (
        ca_key.public_key() != authority.public_key()
    ):
        raise SitecalError(
            f"{files.ca_key} is missing, or is not the authority's key. If your institution "
            "issued the certificate, give its new one with --certificate and --key. Otherwise "
            "restore that file, or use --new-authority."
        )
    if authority.not_valid_after_utc < datetime.now(UTC):
        raise SitecalError("The authority itself has expired. Replace it with --new-authority.")
    _issue(files, ca_key, _alternative_names(hosts))


def write_server(path: Path, key: PrivateKeyTypes, chain: Sequence[x509.Certificate]) -> None:
    write_bytes(path, _private_pem(key) + as_pem(chain).encode(), secret=True)


def server_context(path: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path, password="")  # or OpenSSL could ask on the terminal
    return context


def _issue(
    files: TlsFiles, ca_key: ec.EllipticCurvePrivateKey, names: x509.SubjectAlternativeName
) -> None:
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = (
        _draft(key, ca_key, CERTIFICATE_DAYS)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(names, critical=False)
    )
    write_server(files.server, key, [certificate.sign(ca_key, hashes.SHA256())])


def _private_pem(key: PrivateKeyTypes) -> bytes:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def _alternative_names(hosts: Sequence[str]) -> x509.SubjectAlternativeName:
    if not hosts:
        raise SitecalError(
            "A TLS certificate needs a host. Give the coordinator's name or address."
        )
    if wrong := [host for host in hosts if not is_host(host)]:
        raise SitecalError(
            f"{wrong[0]!r} is not a host name or an IP address. "
            "Write it in ASCII, with no scheme or port."
        )
    return x509.SubjectAlternativeName(
        x509.IPAddress(ip) if (ip := ip_of(host)) else x509.DNSName(host.lower()) for host in hosts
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
