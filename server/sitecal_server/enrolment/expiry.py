"""What will stop working, or is overdue, at the coordinator."""

from contextlib import closing
from datetime import UTC, datetime

from sitecal_server.enrolment.registry import Registry
from sitecal_server.folder import CoordinatorFolder
from sitecal_shared.errors import listing
from sitecal_shared.identity.certificates import (
    AUTHORITY_NOTICE,
    CERTIFICATE_NOTICE,
    expiry_warning,
    read_certificates,
)
from sitecal_shared.identity.enrolment import KEY_DAYS


def tls_expiry(folder: CoordinatorFolder) -> datetime:
    """When the first certificate of the chain expires, and sites begin to refuse it."""
    files = folder.tls_files
    chain = read_certificates(files.server) + read_certificates(files.ca_certificate)
    return min(certificate.not_valid_after_utc for certificate in chain)


def expiry_warnings(folder: CoordinatorFolder) -> list[str]:
    with closing(Registry(folder)) as registry:
        sites = registry.sites()
    warnings = expiry_warning(
        "The TLS certificate",
        read_certificates(folder.tls_files.server),
        notice=CERTIFICATE_NOTICE,
        cure="Run: sitecal coordinator renew",
    ) + expiry_warning(
        "The certificate authority",
        read_certificates(folder.tls_files.ca_certificate),
        notice=AUTHORITY_NOTICE,
        cure="Agree a day with the sites, and run: sitecal coordinator renew --new-authority",
    )
    now = datetime.now(UTC)
    old = [s.name for s in sites if s.state == "active" and (now - s.key_renewed).days >= KEY_DAYS]
    if old:
        warnings.append(
            f"The keys of {listing(old, most=20)} are over {KEY_DAYS} days old. "
            "Ask each to run: sitecal site renew"
        )
    return warnings
