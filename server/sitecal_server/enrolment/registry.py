"""The enrolled sites and their invitations. Several processes may use one registry at once."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Literal

from sqlalchemy import Connection, bindparam, select, update
from sqlalchemy.exc import DatabaseError

from sitecal_server.enrolment.tables import INVITATIONS, SITES
from sitecal_server.folder import CoordinatorFolder
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.identity.roster import Roster
from sitecal_shared.record import Record
from sitecal_shared.storage.database import open_database
from sitecal_shared.text import fold

_SITE_OF_KEY = select(SITES.c.name).where(
    SITES.c.node_key == bindparam("key"), SITES.c.state == "active"
)


class EnrolledSite(Record):
    name: str
    identity: str
    node_key: str
    enrolled: datetime
    key_renewed: datetime  # when its present keys were accepted
    state: Literal["active", "revoked", "left"]


class OpenInvitation(Record):
    name: str
    issued: datetime
    expires: datetime


class Registry:
    def __init__(self, folder: CoordinatorFolder) -> None:
        folder.settings()  # or a wrong --dir would gain an empty registry
        self._path = folder.enrolment_database
        self._engine = open_database(self._path, "sitecal_server.enrolment.migrations")
        self._reader = self._engine.execution_options(read_only=True)

    def close(self) -> None:
        self._engine.dispose()

    def sites(self) -> list[EnrolledSite]:
        query = select(*(SITES.c[field] for field in EnrolledSite.model_fields))
        with self._reader.begin() as database:
            rows = database.execute(query.order_by(SITES.c.folded)).mappings()
            return [EnrolledSite.model_validate(dict(row)) for row in rows]

    def invitations(self) -> list[OpenInvitation]:
        """Those that can still be used."""
        query = (
            select(*(INVITATIONS.c[field] for field in OpenInvitation.model_fields))
            .where(INVITATIONS.c.state == "open", INVITATIONS.c.expires > time.time())
            .order_by(INVITATIONS.c.folded)
        )
        with self._reader.begin() as database:
            rows = database.execute(query).mappings()
            return [OpenInvitation.model_validate(dict(row)) for row in rows]

    def roster(self, names: Sequence[str] | None = None) -> Roster:
        """Of these sites, or of every active one."""
        known = {fold(site.name): site for site in self.sites()}
        chosen = [site for site in known.values() if site.state == "active"]
        if names is not None:
            if unknown := [name for name in names if fold(name) not in known]:
                enrolled = listing((site.name for site in chosen), most=20) or "none"
                raise SitecalError(
                    f"No site has joined as {listing(unknown)}. The active sites are: {enrolled}. "
                    "Check the spelling, or enrol it with: sitecal coordinator invite"
                )
            chosen = [known[fold(name)] for name in names]
        for site in chosen:
            if site.state != "active":
                how = "was revoked" if site.state == "revoked" else "has left"
                raise SitecalError(f"Site {site.name!r} {how}. Leave it out, or invite it again.")
        if not chosen:
            raise SitecalError("No site is active. Enrol one with: sitecal coordinator invite")
        return Roster(identities={site.name: site.identity for site in chosen})

    def site_of(self, node_key: str) -> str | None:
        with self._reader.begin() as database:
            name: str | None = database.scalar(_SITE_OF_KEY, {"key": node_key})
        return name

    def standing(self) -> Mapping[str, bool]:
        return {site.name: site.state == "active" for site in self.sites()}

    def revoke(self, name: str) -> str:
        """End a site's key and its open invitation. Returns its name as enrolled."""
        with self.writing() as database:
            invited = withdraw_invitations(database, name)
            this = SITES.c.folded == fold(name)
            enrolled: str | None = database.scalar(select(SITES.c.name).where(this))
            database.execute(
                update(SITES).where(this, SITES.c.state == "active").values(state="revoked")
            )
        if spelling := enrolled or invited:
            return spelling
        names = [site.name for site in self.sites()] + [each.name for each in self.invitations()]
        raise SitecalError(
            f"No site or open invitation is named {name!r}, so nothing was revoked. "
            f"The names are: {listing(dict.fromkeys(names), most=20) or 'none'}."
        )

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction, which no other writer overlaps."""
        try:
            with self._engine.begin() as database:
                yield database
        except DatabaseError as error:
            raise SitecalError(
                f"Cannot write to {self._path} ({error.orig}). Check free space and permissions."
            ) from error


def withdraw_invitations(database: Connection, name: str) -> str | None:
    """Returns the name on the one that was open, if any."""
    still_open = (INVITATIONS.c.folded == fold(name), INVITATIONS.c.state == "open")
    invited: str | None = database.scalar(select(INVITATIONS.c.name).where(*still_open))
    database.execute(update(INVITATIONS).where(*still_open).values(state="withdrawn"))
    return invited
