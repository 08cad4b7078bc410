"""What a site says to join, to renew its keys and to leave. Each key that it names signs it."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, ClassVar, Self

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA384
from cryptography.hazmat.primitives.serialization import load_ssh_public_key
from pydantic import AfterValidator, Field, StringConstraints

from sitecal_shared.identity.invitation import Secret
from sitecal_shared.identity.node_key import public_text
from sitecal_shared.identity.roster import PublicKey
from sitecal_shared.record import Record
from sitecal_shared.settings.base import Name

MAX_MESSAGE_BYTES = 4096
KEY_DAYS = 365  # older keys still work, and both sides warn of them

Signer = ec.EllipticCurvePrivateKey | Ed25519PrivateKey
Verifier = ec.EllipticCurvePublicKey | Ed25519PublicKey


class Reason(StrEnum):
    """Why the coordinator refuses. The site has the words for each."""

    UNKNOWN_INVITATION = "unknown-invitation"
    USED = "used"
    EXPIRED = "expired"
    WITHDRAWN = "withdrawn"
    UNKNOWN_KEY = "unknown-key"
    KEY_TAKEN = "key-taken"
    MALFORMED = "malformed"
    TOO_MANY_ATTEMPTS = "too-many-attempts"


class Refused(Exception):
    def __init__(self, reason: Reason) -> None:
        super().__init__(reason.value)
        self.reason = reason


def _node_key(text: str) -> ec.EllipticCurvePublicKey:
    try:
        key = load_ssh_public_key(text.encode())
    except (UnsupportedAlgorithm, NotImplementedError) as error:
        raise ValueError("not a P-384 key") from error
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise ValueError("not a P-384 key")
    return key


NodeKey = Annotated[
    str,
    StringConstraints(pattern=r"^ecdsa-sha2-nistp384 [A-Za-z0-9+/=]+$"),
    AfterValidator(lambda text: public_text(_node_key(text))),  # one spelling for each key
]


class Message(Record):
    route: ClassVar[str]

    node_key: NodeKey
    signatures: tuple[Annotated[str, StringConstraints(pattern=r"^([0-9a-f]{2})+$")], ...] = Field(
        default=(), max_length=3
    )

    def signed(self, signers: Sequence[Signer]) -> Self:
        """`signers` are in the order of `_verifiers`."""
        signatures = (
            key.sign(self._statement, ec.ECDSA(SHA384()))
            if isinstance(key, ec.EllipticCurvePrivateKey)
            else key.sign(self._statement)
            for key in signers
        )
        return self.model_copy(update={"signatures": tuple(each.hex() for each in signatures)})

    def is_authentic(self) -> bool:
        try:
            for key, signature in zip(self._verifiers(), self.signatures, strict=True):
                if isinstance(key, ec.EllipticCurvePublicKey):
                    key.verify(bytes.fromhex(signature), self._statement, ec.ECDSA(SHA384()))
                else:
                    key.verify(bytes.fromhex(signature), self._statement)
        except (InvalidSignature, ValueError):
            return False
        return True

    @property
    def _statement(self) -> bytes:
        return f"sitecal {self.route} {self.model_dump_json(exclude={'signatures'})}".encode()

    def _verifiers(self) -> list[Verifier]:
        return [_node_key(self.node_key)]


class NewKeys(Message):
    identity: PublicKey

    def _verifiers(self) -> list[Verifier]:
        identity = Ed25519PublicKey.from_public_bytes(bytes.fromhex(self.identity))
        return [*super()._verifiers(), identity]


class Join(NewKeys):
    route = "/v1/enrolment/join"

    site: Name
    secret: Secret


class Renew(NewKeys):
    route = "/v1/enrolment/renew"

    old_node_key: NodeKey

    def _verifiers(self) -> list[Verifier]:
        return [*super()._verifiers(), _node_key(self.old_node_key)]


class Leave(Message):
    route = "/v1/enrolment/leave"
