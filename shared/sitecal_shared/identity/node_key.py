"""The key by which the coordinator knows a site: P-384 in OpenSSH format, as Flower has it."""

from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

from sitecal_shared.errors import SitecalError
from sitecal_shared.storage.atomic import write_bytes


def create_node_key(path: Path) -> str:
    """Save a new private key, and return its public key."""
    if path.exists():
        raise SitecalError(f"{path} exists, and a key is never overwritten. Use another path.")
    key = new_node_key()
    save_node_key(path, key)
    return public_text(key.public_key())


def new_node_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP384R1())


def save_node_key(path: Path, key: ec.EllipticCurvePrivateKey) -> None:
    private = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, serialization.NoEncryption())
    write_bytes(path, private, secret=True)


def public_text(key: ec.EllipticCurvePublicKey) -> str:
    return key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


def successor(path: Path) -> Path:
    """Where a new key waits until the coordinator has accepted it."""
    return path.with_suffix(".next")


def load_node_key(path: Path) -> ec.EllipticCurvePrivateKey:
    try:
        key = serialization.load_ssh_private_key(path.read_bytes(), password=None)
    except (OSError, ValueError, TypeError, UnsupportedAlgorithm) as error:
        raise SitecalError(
            f"Cannot read the site's key {path} ({error}). Restore it from a backup, or ask the "
            "coordinator to invite this site again."
        ) from error
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise SitecalError(f"{path} is not an ECDSA key. Use the key that sitecal made.")
    return key
