"""What a site's authentic message does to the registry. Saying it twice changes nothing more."""

import logging
import time

from sqlalchemy import Connection, delete, insert, or_, select, update

from sitecal_server.enrolment.registry import Registry
from sitecal_server.enrolment.tables import INVITATIONS, SITES
from sitecal_shared.identity.enrolment import Join, Leave, NewKeys, Reason, Refused, Renew
from sitecal_shared.identity.invitation import secret_hash

log = logging.getLogger(__name__)

_ACTIVE = SITES.c.state == "active"


def join(registry: Registry, message: Join) -> None:
    this = INVITATIONS.c.secret_hash == secret_hash(message.secret)
    with registry.writing() as database:
        now = time.time()
        invitation = database.execute(select(INVITATIONS).where(this)).first()
        if invitation is None or invitation.name != message.site:
            raise Refused(Reason.UNKNOWN_INVITATION)
        if invitation.used_by == message.node_key and _in_force(database, message):
            return
        if invitation.state != "open":
            raise Refused(Reason.USED if invitation.state == "used" else Reason.WITHDRAWN)
        if invitation.expires <= now:
            raise Refused(Reason.EXPIRED)
        _require_new(database, message)
        database.execute(
            update(INVITATIONS).where(this).values(state="used", used_by=message.node_key)
        )
        database.execute(delete(SITES).where(SITES.c.folded == invitation.folded))
        database.execute(
            insert(SITES).values(
                folded=invitation.folded,
                name=invitation.name,
                identity=message.identity,
                node_key=message.node_key,
                enrolled=now,
                key_renewed=now,
                state="active",
            )
        )
    log.info("Site %r joined.", invitation.name)


def renew(registry: Registry, message: Renew) -> None:
    this = (SITES.c.node_key == message.old_node_key, _ACTIVE)
    with registry.writing() as database:
        if _in_force(database, message):
            return
        name = database.scalar(select(SITES.c.name).where(*this))
        if name is None:
            raise Refused(Reason.UNKNOWN_KEY)
        _require_new(database, message)
        database.execute(
            update(SITES)
            .where(*this)
            .values(node_key=message.node_key, identity=message.identity, key_renewed=time.time())
        )
    log.info("Site %r renewed its keys.", name)


def leave(registry: Registry, message: Leave) -> None:
    this = SITES.c.node_key == message.node_key
    with registry.writing() as database:
        name = database.scalar(select(SITES.c.name).where(this))
        if name is None:
            raise Refused(Reason.UNKNOWN_KEY)
        if database.execute(update(SITES).where(this, _ACTIVE).values(state="left")).rowcount:
            log.info("Site %r left.", name)


def _in_force(database: Connection, keys: NewKeys) -> bool:
    both = SITES.c.node_key == keys.node_key, SITES.c.identity == keys.identity
    return database.scalar(select(SITES.c.name).where(*both, _ACTIVE)) is not None


def _require_new(database: Connection, keys: NewKeys) -> None:
    either = or_(SITES.c.node_key == keys.node_key, SITES.c.identity == keys.identity)
    if database.scalar(select(SITES.c.name).where(either)) is not None:
        raise Refused(Reason.KEY_TAKEN)
