"""How passwords and random secrets are checked and stored."""

import hashlib
import secrets
import threading
import unicodedata
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import VerifyMismatchError

from sitecal_shared.errors import SitecalError
from sitecal_shared.text import fold

MIN_PASSWORD = 12
MAX_PASSWORD = 256
MIN_DIFFERENT = 5

_hasher = PasswordHasher()
_hashing = threading.Semaphore(2)  # each hash takes 64 MiB


def new_secret() -> str:
    return secrets.token_urlsafe(32)


def digest(secret: str) -> str:
    """Enough for a random secret, which cannot be guessed. Never for a password."""
    return hashlib.sha256(secret.encode()).hexdigest()


def hash_password(password: str, *, name: str) -> str:
    if not MIN_PASSWORD <= len(password) <= MAX_PASSWORD:
        raise SitecalError(
            f"A password needs {MIN_PASSWORD} to {MAX_PASSWORD} characters. "
            "Try several unrelated words."
        )
    if not password.isprintable():
        raise SitecalError("That password has a character that cannot be typed. Choose another.")
    if len(set(fold(password).replace(fold(name), ""))) < MIN_DIFFERENT:
        raise SitecalError(
            f"That password is too easy to guess. Use at least {MIN_DIFFERENT} different "
            "characters, apart from the account's name."
        )
    with _hashing:
        return _hasher.hash(_normal(password))


def password_matches(stored: str | None, password: str) -> bool:
    """Takes as long for an account that does not exist (None) as for one that does."""
    with _hashing:
        decoy = _decoy()
        try:
            return _hasher.verify(stored or decoy, _normal(password))
        except VerifyMismatchError:
            return False


@cache
def _decoy() -> str:
    return _hasher.hash(new_secret())


def _normal(password: str) -> str:
    """Keyboards differ in how they compose accents."""
    return unicodedata.normalize("NFKC", password)
