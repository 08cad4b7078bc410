"""Who the sites are: each one's Ed25519 identity, pinned by all the others."""

import json
from pathlib import Path
from typing import Annotated

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import Field, StringConstraints, field_validator

from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.fingerprint import spoken_digest
from sitecal_shared.limits import MAX_SITES
from sitecal_shared.settings.base import Name
from sitecal_shared.storage.atomic import write_bytes
from sitecal_shared.storage.documents import Document

PublicKey = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
Signature = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{128}$")]


class Roster(Document):
    identities: dict[Name, PublicKey] = Field(min_length=1, max_length=MAX_SITES)

    @field_validator("identities")
    @classmethod
    def _sorted_and_distinct(cls, identities: dict[str, str]) -> dict[str, str]:
        if len(set(identities.values())) < len(identities):
            raise ValueError("two sites have one key")
        return dict(sorted(identities.items()))

    @property
    def fingerprint(self) -> str:
        return spoken_digest(json.dumps(self.identities).encode())

    def verifies(self, site: str, message: bytes, signature: str) -> bool:
        try:
            key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(self.identities[site]))
            key.verify(bytes.fromhex(signature), message)
        except (InvalidSignature, KeyError):
            return False
        return True


def create_identity(path: Path) -> str:
    """Write a new private identity, and return its public half."""
    key = Ed25519PrivateKey.generate()
    write_bytes(path, key.private_bytes_raw(), secret=True)
    return key.public_key().public_bytes_raw().hex()


def load_identity(path: Path) -> Ed25519PrivateKey:
    try:
        return Ed25519PrivateKey.from_private_bytes(path.read_bytes())
    except (OSError, ValueError) as error:
        raise SitecalError(
            f"Cannot read the site's identity {path} ({error}). Restore it from a backup, or run: "
            "sitecal site renew"
        ) from error


def public_identity(path: Path) -> str:
    return load_identity(path).public_key().public_bytes_raw().hex()
