"""`sitecal coordinator invite`."""

import secrets
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection, func, insert, select

from sitecal_server.enrolment.registry import Registry, withdraw_invitations
from sitecal_server.enrolment.tables import INVITATIONS, SITES
from sitecal_server.folder import CoordinatorFolder
from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.address import parse_address
from sitecal_shared.identity.certificates import read_authority
from sitecal_shared.identity.invitation import Invitation, save_invitation, secret_hash
from sitecal_shared.limits import MAX_SITES
from sitecal_shared.settings.base import Name
from sitecal_shared.text import fold

MOST_DAYS = 90


def invite(folder: CoordinatorFolder, name: str, out: Path, *, days: float) -> Invitation:
    """Write an invitation, which replaces any that is open for that name."""
    try:
        name = TypeAdapter(Name).validate_python(" ".join(name.split()))
    except ValidationError as error:
        raise SitecalError(
            "A site's name has 1 to 200 characters, and no control characters."
        ) from error
    if not 0 < days <= MOST_DAYS:
        raise SitecalError(f"An invitation lasts more than 0 days, and at most {MOST_DAYS}.")
    if out.exists():
        raise SitecalError(f"{out} exists. Give --out the name of a new file.")
    address = parse_address(folder.settings().address)
    now = datetime.now(UTC)
    with closing(Registry(folder)) as registry, registry.writing() as database:
        withdraw_invitations(database, name)
        invitation = Invitation(
            site=_free_seat(database, name, now),
            address=str(address),
            expires=now + timedelta(days=days),
            secret=secrets.token_hex(32),
            authority=read_authority(folder.tls_files.ca_certificate),
        )
        database.execute(
            insert(INVITATIONS).values(
                secret_hash=secret_hash(invitation.secret),
                folded=fold(name),
                name=invitation.site,
                issued=now.timestamp(),
                expires=invitation.expires.timestamp(),
                state="open",
            )
        )
        save_invitation(out, invitation)  # if this fails, the earlier invitation stays open
    return invitation


def _free_seat(database: Connection, name: str, now: datetime) -> str:
    """The name as it was first enrolled, which is how studies know the site."""
    earlier = database.execute(select(SITES).where(SITES.c.folded == fold(name))).first()
    if earlier and earlier.state == "active":
        raise SitecalError(
            f"Site {earlier.name!r} is enrolled already. If it has lost its keys, revoke it and "
            "then invite it again. Another hospital needs another name."
        )
    active = select(func.count()).where(SITES.c.state == "active")
    invited = select(func.count()).where(
        INVITATIONS.c.state == "open", INVITATIONS.c.expires > now.timestamp()
    )
    if sum(database.execute(query).scalar_one() for query in (active, invited)) >= MAX_SITES:
        raise SitecalError(
            f"{MAX_SITES} sites are enrolled or invited, which is the limit. Revoke one first."
        )
    return str(earlier.name) if earlier else name
