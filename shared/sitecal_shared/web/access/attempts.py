"""The limit on guessing passwords. It treats names alike, whether or not they exist."""

import math

from sqlalchemy import delete, insert, select

from sitecal_shared.errors import SitecalError
from sitecal_shared.text import fold
from sitecal_shared.web.access import log
from sitecal_shared.web.access.credentials import digest, password_matches
from sitecal_shared.web.access.database import AccessDatabase
from sitecal_shared.web.access.tables import accounts, attempts

WINDOW_S = 15 * 60
FAILURES_PER_NAME = 5
FAILURES_PER_ADDRESS = 50


class TooManyAttempts(SitecalError):
    pass


def try_password(database: AccessDatabase, name: str, password: str, address: str) -> str | None:
    """The account's stored hash, if the password is right."""
    # Hashed, since people sometimes type their password as their name.
    name_digest, now = digest(fold(name)), database.now()
    same_name = attempts.c.name_digest == name_digest
    limits = ((same_name, FAILURES_PER_NAME), (attempts.c.address == address, FAILURES_PER_ADDRESS))
    with database.writing() as connection:
        connection.execute(delete(attempts).where(attempts.c.time <= now - WINDOW_S))
        for same, most in limits:
            times = connection.scalars(select(attempts.c.time).where(same)).all()
            if len(times) >= most:
                minutes = math.ceil((min(times) + WINDOW_S - now) / 60)
                raise TooManyAttempts(f"Too many failed attempts. Try again in {minutes} min.")
        # Counted as a failure until proved right, so that guesses sent together count too.
        connection.execute(
            insert(attempts).values(name_digest=name_digest, address=address, time=now)
        )
        account = connection.execute(select(accounts).where(accounts.c.key == fold(name))).first()

    stored: str | None = account.password_hash if account else None
    right = password_matches(stored, password)
    with database.writing() as connection:
        if right:
            connection.execute(delete(attempts).where(same_name, attempts.c.address == address))
        else:
            who = account.name if account else "(unknown name)"
            log.append(connection, now, who, "gave a wrong password", f"from {address}")
    return stored if right else None
