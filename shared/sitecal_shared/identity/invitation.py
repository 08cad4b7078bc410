"""The file that lets one site enrol, once."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Any

from cryptography import x509
from pydantic import AwareDatetime, StringConstraints, field_validator

from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.certificates import as_pem
from sitecal_shared.settings.base import Name
from sitecal_shared.storage.atomic import write_bytes
from sitecal_shared.storage.documents import Document

MAX_INVITATION_BYTES = 32_768

Secret = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]


class Invitation(Document):
    site: Name
    address: str
    expires: AwareDatetime
    secret: Secret
    authority: str  # PEM: all that the site will trust

    @field_validator("authority")
    @classmethod
    def _certificates(cls, authority: str) -> str:
        return as_pem(x509.load_pem_x509_certificates(authority.encode()))


def secret_hash(secret: str) -> str:
    """The secret is 256 random bits, so a quick hash is enough."""
    return hashlib.sha256(secret.encode()).hexdigest()


def save_invitation(path: Path, invitation: Invitation) -> None:
    fields = invitation.model_dump(mode="json")
    content = json.dumps({**fields, "checksum": _checksum(fields)}, indent=1)
    write_bytes(path, f"{content}\n".encode(), secret=True)


def load_invitation(path: Path) -> Invitation:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_INVITATION_BYTES + 1)
    except OSError as error:
        raise SitecalError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    try:
        if len(content) > MAX_INVITATION_BYTES:
            raise ValueError("too long")
        fields = dict(json.loads(content))
        if fields.pop("checksum") != _checksum(fields):
            raise ValueError("changed")
        if fields["version"] > Invitation.model_fields["version"].default:
            raise SitecalError(f"{path} is from a newer sitecal. Upgrade it.")
        return Invitation.model_validate(fields)
    except (ValueError, KeyError, TypeError, RecursionError, x509.InvalidVersion):
        # Not chained: a parser's message can quote the secret.
        raise SitecalError(
            f"{path} is damaged, or is not an invitation. Ask the coordinator for the file again, "
            "and do not edit it."
        ) from None


def _checksum(fields: dict[str, Any]) -> str:
    """Shows damage. It is no signature: the file must come by a way that the site trusts."""
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
