"""The file that lets one site enrol, once.

It is JSON whose meaning rests on no space, line break or quoting mark, so it survives the mail.
"""

import hashlib
import json
import re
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

# All but printable ASCII, and the marks that quote a line.
_NOISE = re.compile(r"[^!-~]|[>|]")
_OPENING = '{"version":'
_WHOLE = re.compile(_OPENING + r'(?:(?!{"version":).)*?"checksum":"[0-9a-f]{64}"}')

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
    fields["checksum"] = _checksum(fields)
    lines = ",\n".join(f' "{key}": {_escaped(value)}' for key, value in fields.items())
    write_bytes(path, f"{{\n{lines}\n}}\n".encode(), secret=True)


def load_invitation(path: Path) -> Invitation:
    """The file as it was sent, or a saved mail with the invitation in its text."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_INVITATION_BYTES + 1)
    except OSError as error:
        raise SitecalError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    text = _NOISE.sub("", re.sub("[“”]", '"', content.decode(errors="ignore")))
    found = set(_WHOLE.findall(text))
    if len(content) > MAX_INVITATION_BYTES or _OPENING not in text:
        raise _refusal(path, "is not an invitation, or has lost its beginning")
    if len(found) > 1:
        raise _refusal(path, "holds several invitations")
    if not found:
        raise _refusal(path, "is cut off or damaged at its end")
    try:
        fields = json.loads(found.pop())
        if fields.pop("checksum") != _checksum(fields):
            raise ValueError("changed")
        if fields["version"] > Invitation.model_fields["version"].default:
            raise SitecalError(f"{path} is from a newer sitecal. Upgrade it.")
        return Invitation.model_validate(fields)
    except (ValueError, KeyError, TypeError, RecursionError, x509.InvalidVersion):
        # Not chained: a parser's message can quote the secret.
        raise _refusal(path, "is damaged") from None


def _escaped(value: object) -> str:
    return _NOISE.sub(lambda mark: f"\\u{ord(mark[0]):04x}", json.dumps(value))


def _refusal(path: Path, cause: str) -> SitecalError:
    return SitecalError(
        f"{path} {cause}. Ask the coordinator for the file again, as an attachment."
    )


def _checksum(fields: dict[str, Any]) -> str:
    """Shows damage. It is no signature: the file must come by a way that the site trusts."""
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
