"""The tables of enrolment.sqlite. Times are seconds since 1970, and `folded` is fold(name)."""

from sqlalchemy import column, table

SITES = table(
    "sites",
    *map(column, ("folded", "name", "identity", "node_key", "enrolled", "key_renewed", "state")),
)
# An invitation is "open", "used" or "withdrawn". `used_by` is the node key that it enrolled.
INVITATIONS = table(
    "invitations",
    *map(column, ("secret_hash", "folded", "name", "issued", "expires", "state", "used_by")),
)
