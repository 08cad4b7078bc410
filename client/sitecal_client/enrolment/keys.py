"""New keys wait on disk until the coordinator accepts them, so a lost reply loses nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from sitecal_client.enrolment.calls import TurnedDown
from sitecal_client.folder import SiteFolder
from sitecal_shared.identity.enrolment import Reason
from sitecal_shared.identity.node_key import create_node_key, load_node_key, public_text, successor
from sitecal_shared.identity.roster import create_identity, load_identity
from sitecal_shared.storage.atomic import write_bytes


@dataclass(frozen=True)
class Keys:
    node: ec.EllipticCurvePrivateKey
    identity: Ed25519PrivateKey

    @property
    def public_node_key(self) -> str:
        return public_text(self.node.public_key())

    @property
    def public_identity(self) -> str:
        return self.identity.public_key().public_bytes_raw().hex()


@contextmanager
def new_keys(folder: SiteFolder) -> Iterator[Keys]:
    """Those of an interrupted attempt, or fresh ones. The block calls `adopt` once accepted."""
    # The node key is written last and deleted first, so it is never without its identity.
    node, identity = successor(folder.node_key), successor(folder.identity)
    fresh = not node.exists()
    if fresh:
        node.parent.mkdir(mode=0o700, exist_ok=True)
        create_identity(identity)
        create_node_key(node)
    try:
        yield Keys(load_node_key(node), load_identity(identity))
    except TurnedDown as refusal:
        # Any other refusal does not rule out that an earlier attempt enrolled them.
        if fresh or refusal.reason in (Reason.KEY_TAKEN, Reason.UNKNOWN_KEY):
            discard_new_keys(folder)
        raise
    discard_new_keys(folder)


def adopt(folder: SiteFolder) -> None:
    for path in (folder.identity, folder.node_key):
        write_bytes(path, successor(path).read_bytes(), secret=True)


def discard_new_keys(folder: SiteFolder) -> None:
    for path in (folder.node_key, folder.identity):
        successor(path).unlink(missing_ok=True)
