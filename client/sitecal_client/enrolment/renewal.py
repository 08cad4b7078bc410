"""`sitecal site renew` and `trust`."""

from datetime import UTC, datetime
from pathlib import Path

from sitecal_client.enrolment.calls import send
from sitecal_client.enrolment.keys import adopt, new_keys
from sitecal_client.enrolment.record import (
    coordinator_address,
    load_enrolment,
    one_at_a_time,
    save_enrolment,
)
from sitecal_client.folder import SiteFolder
from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.certificates import authority_fingerprint, read_authority
from sitecal_shared.identity.enrolment import Renew
from sitecal_shared.identity.fingerprint import same_fingerprint
from sitecal_shared.identity.node_key import load_node_key, public_text
from sitecal_shared.storage.atomic import write_bytes


def renew_keys(folder: SiteFolder) -> None:
    """Replace the node key and the identity, or finish doing so. The split key never changes."""
    address = coordinator_address(folder)
    with one_at_a_time(folder):
        authority = read_authority(folder.ca_certificate)
        old = load_node_key(folder.node_key)
        enrolment = load_enrolment(folder)
        with new_keys(folder) as keys:
            message = Renew(
                node_key=keys.public_node_key,
                identity=keys.public_identity,
                old_node_key=public_text(old.public_key()),
            ).signed([keys.node, keys.identity, old])
            send(folder, message, address=address, authority=authority)
            adopt(folder)
            renewed = enrolment.model_copy(update={"keys_accepted": datetime.now(UTC)})
            save_enrolment(folder, renewed)


def trust_authority(folder: SiteFolder, certificate: Path, fingerprint: str) -> None:
    """Trust this authority in place of the earlier one. The site stays enrolled."""
    coordinator_address(folder)
    authority = read_authority(certificate)
    if not same_fingerprint(fingerprint, authority_fingerprint(authority)):
        raise SitecalError(
            f"{certificate} does not have that fingerprint, so nothing was changed. Ask the "
            "coordinator to read it out again. If it still differs, do not trust the file."
        )
    write_bytes(folder.ca_certificate, authority.encode())
