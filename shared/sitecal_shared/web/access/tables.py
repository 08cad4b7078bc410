"""The columns that queries name. The migrations define them."""

from sqlalchemy import TableClause, column, table


def _table(name: str, *columns: str) -> TableClause:
    return table(name, *map(column, columns))


accounts = _table("accounts", "key", "name", "role", "password_hash")
sessions = _table("sessions", "digest", "account", "started", "seen", "flash")
tokens = _table("tokens", "digest", "id", "account", "role", "expires")
attempts = _table("attempts", "name_digest", "address", "time")
log = _table("log", "number", "time", "who", "action", "target")
