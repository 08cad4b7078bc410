"""Reading X.509 certificates, trusting them, and knowing when they run out."""

import ssl
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.fingerprint import spoken_digest
from sitecal_shared.limits import MAX_SETTINGS_BYTES

CERTIFICATE_NOTICE = timedelta(days=60)
AUTHORITY_NOTICE = timedelta(days=180)  # every site has to act


def read_pem(path: Path) -> bytes:
    with path.open("rb") as file:
        content = file.read(MAX_SETTINGS_BYTES + 1)
    if len(content) > MAX_SETTINGS_BYTES:
        raise ValueError(f"it is over {MAX_SETTINGS_BYTES:,} bytes")
    return content


def read_certificates(path: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(read_pem(path))
    except (OSError, ValueError, x509.InvalidVersion) as error:
        cause = error.strerror if isinstance(error, OSError) else "it holds none in PEM form"
        raise SitecalError(
            f"Cannot read a certificate from {path} ({cause}). The file should have a line "
            "-----BEGIN CERTIFICATE-----. Check the path, or get the file again."
        ) from error


def as_pem(certificates: Iterable[x509.Certificate]) -> str:
    return "".join(certificate.public_bytes(Encoding.PEM).decode() for certificate in certificates)


def read_authority(path: Path) -> str:
    return as_pem(read_certificates(path))


def authority_fingerprint(authority: str) -> str:
    return spoken_digest(authority.encode())


def trusting(authority: str) -> ssl.SSLContext:
    """That authority alone, and none of the system's."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    context.load_verify_locations(cadata=authority)
    return context


def expiry_warning(
    what: str, certificates: Sequence[x509.Certificate], *, notice: timedelta, cure: str
) -> list[str]:
    """One warning or none. A short-lived certificate warns only in the last third of its life."""
    first = min(certificates, key=lambda certificate: certificate.not_valid_after_utc)
    end = first.not_valid_after_utc
    left = end - datetime.now(UTC)
    if left > min(notice, (end - first.not_valid_before_utc) / 3):
        return []
    when = "expired" if left < timedelta(0) else f"expires in {left.days} day(s),"
    return [f"{what} {when} on {end:%Y-%m-%d}. {cure}"]
