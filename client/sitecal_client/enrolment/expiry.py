"""What is overdue or unfinished among a site's keys."""

from datetime import UTC, datetime

from sitecal_client.enrolment.record import load_enrolment
from sitecal_client.folder import SiteFolder
from sitecal_shared.identity.certificates import AUTHORITY_NOTICE, expiry_warning, read_certificates
from sitecal_shared.identity.enrolment import KEY_DAYS
from sitecal_shared.identity.node_key import successor


def key_warnings(folder: SiteFolder) -> list[str]:
    if folder.settings().coordinator is None:
        return []
    warnings = []
    accepted = load_enrolment(folder).keys_accepted
    if successor(folder.node_key).exists():
        warnings.append("A change of keys was interrupted. Run sitecal site renew, or join, again.")
    elif accepted and (days := (datetime.now(UTC) - accepted).days) >= KEY_DAYS:
        warnings.append(f"This site's keys are {days} days old. Run: sitecal site renew")
    if folder.ca_certificate.exists():
        warnings += expiry_warning(
            "The coordinator's certificate authority",
            read_certificates(folder.ca_certificate),
            notice=AUTHORITY_NOTICE,
            cure="Ask the coordinator for its new one, and run: sitecal site trust",
        )
    return warnings
