"""Serving under a certificate that the coordinator's institution issued."""

import ssl
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.certificates import as_pem, read_certificates, read_pem, trusting
from sitecal_shared.identity.tls import TlsFiles, server_context, write_server
from sitecal_shared.storage.atomic import published, write_bytes


@dataclass(frozen=True)
class Institution:
    """PEM files. The chain, up to the root, may be in `certificate` or `chain`, in any order."""

    certificate: Path
    key: Path
    chain: Path | None = None


def install(given: Institution, files: TlsFiles, host: str, *, new_authority: bool) -> None:
    """Nothing changes unless a site that dials `host` would accept the certificate."""
    key = _read_key(given.key)
    pool = read_certificates(given.certificate)
    own = next((each for each in pool if each.public_key() == key.public_key()), None)
    if own is None:
        raise SitecalError(
            f"{given.key} is not the key of {given.certificate}. Give the key that the "
            "certificate was requested with."
        )
    trusted = [] if new_authority else read_certificates(files.ca_certificate)
    pool += read_certificates(given.chain) if given.chain else []
    chain = _chain_to_root(own, trusted + pool)
    root = chain[-1]
    if trusted and not any(root.public_key() == each.public_key() for each in trusted):
        raise SitecalError(
            f"{given.certificate} comes from another authority than the one that the sites trust, "
            "so they would refuse it. To replace the authority too, add --new-authority."
        )
    authority = as_pem(trusted or [root])
    with published(files.server) as draft:
        write_server(draft, key, chain[:-1] or chain)
        try:
            _shake_hands(server_context(draft), trusting(authority), host)
        except ssl.SSLError as error:
            cause = getattr(error, "verify_message", None) or error.reason
            raise SitecalError(
                f"Sites that dial {host} would refuse {given.certificate} ({cause}). Ask for a "
                "current server certificate with that host among its subject alternative names."
            ) from error
    if new_authority:
        write_bytes(files.ca_certificate, authority.encode())
        files.ca_key.unlink(missing_ok=True)


def _read_key(path: Path) -> PrivateKeyTypes:
    try:
        return load_pem_private_key(read_pem(path), password=None)
    except TypeError as error:
        raise SitecalError(
            f"{path} needs a password, which a service cannot type. Make a copy without one: "
            "openssl pkey -in KEY -out COPY"
        ) from error
    except (OSError, ValueError, UnsupportedAlgorithm) as error:
        cause = error.strerror if isinstance(error, OSError) else "it holds none in PEM form"
        raise SitecalError(
            f"Cannot read a private key from {path} ({cause}). Check the path."
        ) from error


def _chain_to_root(
    own: x509.Certificate, pool: Sequence[x509.Certificate]
) -> list[x509.Certificate]:
    """Only what vouches for `own`, so that a bundle of many roots widens nobody's trust."""
    chain = [own]
    while not _issued(chain[-1], by=chain[-1]):
        issuers = [each for each in pool if each not in chain and _issued(chain[-1], by=each)]
        if not issuers:
            raise SitecalError(
                f"The chain lacks the certificate of {chain[-1].issuer.rfc4514_string()!r}. "
                "Give --chain a file with every certificate up to and including the root."
            )
        chain.append(max(issuers, key=lambda c: (c.issuer == c.subject, c.not_valid_after_utc)))
    return chain


def _issued(certificate: x509.Certificate, *, by: x509.Certificate) -> bool:
    """Whether the signature holds is settled by the handshake, where this library cannot tell."""
    if certificate.issuer != by.subject:
        return False
    try:
        with suppress(ValueError, TypeError, UnsupportedAlgorithm):  # old roots use SHA-1
            certificate.verify_directly_issued_by(by)
    except InvalidSignature:
        return False
    return True


def _shake_hands(server: ssl.SSLContext, site: ssl.SSLContext, host: str) -> None:
    """In memory, so that the check is the very one that a site will make."""
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    caller = site.wrap_bio(down, up, server_hostname=host)
    callee = server.wrap_bio(up, down, server_side=True)
    while True:
        with suppress(ssl.SSLWantReadError):
            return caller.do_handshake()
        with suppress(ssl.SSLWantReadError):
            callee.do_handshake()
