"""People who may log in. `by` is whom the access log names for a change."""

import re

from sqlalchemy import Connection, delete, insert, select, update

from sitecal_shared.errors import SitecalError
from sitecal_shared.text import fold
from sitecal_shared.web.access import log
from sitecal_shared.web.access.credentials import digest, hash_password
from sitecal_shared.web.access.database import AccessDatabase
from sitecal_shared.web.access.roles import AccountRole, User
from sitecal_shared.web.access.tables import accounts, attempts, sessions

# No brackets, so that nobody can pass in the log for a token or the command line.
_NAME = re.compile(r"[^()]{1,100}")


class Accounts:
    def __init__(self, database: AccessDatabase) -> None:
        self._database = database

    def all(self) -> list[User]:
        with self._database.reading() as connection:
            rows = connection.execute(select(accounts).order_by(accounts.c.key))
            return [User(name=row.name, role=row.role) for row in rows]

    def named(self, name: str) -> User:
        with self._database.reading() as connection:
            return existing(connection, name)

    def add(self, name: str, role: AccountRole, password: str, *, by: str) -> None:
        name = name.strip()
        if not name.isprintable() or not _NAME.fullmatch(fold(name)):
            raise SitecalError(
                f"{name[:100]!r} cannot name an account. "
                "Use 1 to 100 printable characters, without round brackets."
            )
        hashed = hash_password(password, name=name)
        with self._database.writing() as connection:
            if connection.scalar(select(accounts.c.key).where(accounts.c.key == fold(name))):
                raise SitecalError(f"There is already an account {name!r}. Choose another name.")
            connection.execute(
                insert(accounts).values(key=fold(name), name=name, role=role, password_hash=hashed)
            )
            _start_afresh(connection, name)
            log.append(connection, self._database.now(), by, f"added an account as {role}", name)

    def remove(self, name: str, *, by: str) -> None:
        """Its sessions and tokens go with it."""
        with self._database.writing() as connection:
            user = existing(connection, name)
            connection.execute(delete(accounts).where(accounts.c.key == fold(name)))
            log.append(connection, self._database.now(), by, "removed an account", user.name)

    def set_password(self, name: str, password: str, *, by: str) -> None:
        hashed = hash_password(password, name=name)
        self._change(name, by, "changed a password", password_hash=hashed)

    def set_role(self, name: str, role: AccountRole, *, by: str) -> None:
        self._change(name, by, f"changed a role to {role}", role=role)

    def _change(self, name: str, by: str, action: str, **values: str) -> None:
        with self._database.writing() as connection:
            user = existing(connection, name)
            connection.execute(update(accounts).where(accounts.c.key == fold(name)).values(values))
            _start_afresh(connection, name)
            log.append(connection, self._database.now(), by, action, user.name)


def existing(connection: Connection, name: str) -> User:
    row = connection.execute(select(accounts).where(accounts.c.key == fold(name))).first()
    if row is None:
        raise SitecalError(f"There is no account {name!r}. `user list` shows those that exist.")
    return User(name=row.name, role=row.role)


def _start_afresh(connection: Connection, name: str) -> None:
    connection.execute(delete(sessions).where(sessions.c.account == fold(name)))
    connection.execute(delete(attempts).where(attempts.c.name_digest == digest(fold(name))))
