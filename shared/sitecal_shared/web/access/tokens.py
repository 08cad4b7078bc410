"""Secrets with which programs call the JSON API. The database holds only their hashes."""

import secrets
from datetime import datetime

from sqlalchemy import delete, insert, select

from sitecal_shared.errors import SitecalError
from sitecal_shared.record import Record
from sitecal_shared.text import fold
from sitecal_shared.web.access import log
from sitecal_shared.web.access.accounts import existing
from sitecal_shared.web.access.credentials import digest, new_secret
from sitecal_shared.web.access.database import AccessDatabase
from sitecal_shared.web.access.roles import AccountRole, User
from sitecal_shared.web.access.tables import accounts, tokens

MOST_DAYS = 366

_WITH_OWNERS = select(tokens, accounts.c.name, accounts.c.role.label("owner_role")).where(
    accounts.c.key == tokens.c.account
)


class Token(Record):
    id: str
    owner: str
    role: AccountRole
    expires: datetime


class Tokens:
    def __init__(self, database: AccessDatabase) -> None:
        self._database = database

    def issue(self, name: str, role: AccountRole, *, days: int, by: str) -> tuple[Token, str]:
        """Also returns the secret, which cannot be had again."""
        if not 1 <= days <= MOST_DAYS:
            raise SitecalError(f"A token lasts 1 to {MOST_DAYS} days. Choose a number in between.")
        token_id, now = secrets.token_hex(4), self._database.now()
        secret, expires = f"sitecal_{token_id}_{new_secret()}", now + days * 86_400
        with self._database.writing() as connection:
            owner = existing(connection, name)
            if not owner.role.includes(role):
                raise SitecalError(
                    f"A token cannot do more than its owner, and {owner.name!r} has the role "
                    f"{owner.role}. Choose that role or a lower one."
                )
            connection.execute(
                insert(tokens).values(
                    digest=digest(secret),
                    id=token_id,
                    account=fold(name),
                    role=role,
                    expires=expires,
                )
            )
            log.append(connection, now, by, f"issued token {token_id} as {role}", owner.name)
        return Token(id=token_id, owner=owner.name, role=role, expires=expires), secret

    def current(self) -> list[Token]:
        unexpired = _WITH_OWNERS.where(tokens.c.expires > self._database.now())
        with self._database.reading() as connection:
            rows = connection.execute(unexpired.order_by(tokens.c.account, tokens.c.expires))
            return [
                Token(
                    id=row.id,
                    owner=row.name,
                    role=_lower(row.role, row.owner_role),
                    expires=row.expires,
                )
                for row in rows
            ]

    def revoke(self, token_id: str, *, by: str) -> None:
        with self._database.writing() as connection:
            if not connection.execute(delete(tokens).where(tokens.c.id == token_id)).rowcount:
                raise SitecalError("No token has that id. `user list` shows their ids.")
            log.append(connection, self._database.now(), by, "revoked a token", token_id)

    def user(self, secret: str) -> User | None:
        valid = (tokens.c.digest == digest(secret)) & (tokens.c.expires > self._database.now())
        with self._database.reading() as connection:
            row = connection.execute(_WITH_OWNERS.where(valid)).first()
        if row is None:
            return None
        return User(name=row.name, role=_lower(row.role, row.owner_role), token_id=row.id)


def _lower(token_role: str, owner_role: str) -> AccountRole:
    """Demoting a person demotes their tokens."""
    return next(role for role in AccountRole if role in (token_role, owner_role))
