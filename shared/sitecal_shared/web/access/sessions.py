"""Logins from a browser. The database holds only a hash of each session's secret."""

from sqlalchemy import ColumnElement, delete, insert, select, update

from sitecal_shared.errors import SitecalError
from sitecal_shared.web.access import log
from sitecal_shared.web.access.attempts import try_password
from sitecal_shared.web.access.credentials import digest, new_secret
from sitecal_shared.web.access.database import AccessDatabase
from sitecal_shared.web.access.roles import User
from sitecal_shared.web.access.tables import accounts, sessions

IDLE_S = 30 * 60
LONGEST_S = 12 * 3600
_TOUCH_EVERY_S = 10  # so that most pages write nothing


class Sessions:
    def __init__(self, database: AccessDatabase) -> None:
        self._database = database

    def log_in(self, name: str, password: str, address: str) -> str:
        """Returns the secret for the browser's cookie."""
        matched = try_password(self._database, name, password, address)
        secret, now = new_secret(), self._database.now()
        with self._database.writing() as connection:
            # By its salted hash, in case the password changed while it was being checked.
            found = select(accounts).where(accounts.c.password_hash == matched)
            account = connection.execute(found).first()
            if account is None:
                raise SitecalError("That name and password do not match. Check both.")
            connection.execute(delete(sessions).where(~_alive(now)))
            connection.execute(
                insert(sessions).values(
                    digest=digest(secret), account=account.key, started=now, seen=now
                )
            )
            log.append(connection, now, account.name, "logged in", f"from {address}")
        return secret

    def confirm_password(self, name: str, password: str, address: str) -> None:
        if not try_password(self._database, name, password, address):
            raise SitecalError("That is not your current password. Type it again.")

    def user(self, secret: str, *, active: bool = True) -> User | None:
        """Only an active request puts off the idle limit."""
        now, this = self._database.now(), sessions.c.digest == digest(secret)
        with self._database.reading() as connection:
            row = connection.execute(
                select(accounts.c.name, accounts.c.role, sessions.c.seen).where(
                    this, _alive(now), accounts.c.key == sessions.c.account
                )
            ).first()
        if row is None:
            return None
        if active and now - row.seen >= _TOUCH_EVERY_S:
            with self._database.writing() as connection:
                connection.execute(update(sessions).where(this).values(seen=now))
        return User(name=row.name, role=row.role)

    def end(self, secret: str) -> None:
        with self._database.writing() as connection:
            connection.execute(delete(sessions).where(sessions.c.digest == digest(secret)))

    def set_flash(self, secret: str, message: str | None) -> None:
        """Leave a message for the session's next page."""
        this = sessions.c.digest == digest(secret)
        with self._database.writing() as connection:
            connection.execute(update(sessions).where(this).values(flash=message))

    def take_flash(self, secret: str) -> str | None:
        with self._database.reading() as connection:
            message: str | None = connection.scalar(
                select(sessions.c.flash).where(sessions.c.digest == digest(secret))
            )
        if message:
            self.set_flash(secret, None)
        return message


def _alive(now: float) -> ColumnElement[bool]:
    return (sessions.c.seen > now - IDLE_S) & (sessions.c.started > now - LONGEST_S)
