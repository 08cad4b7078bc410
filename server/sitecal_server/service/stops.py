"""Why a study stopped, what would mend it, and when it is tried again."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from sqlalchemy.orm import Session

from sitecal_server.asking import SitesFailed
from sitecal_server.federation import TooFewSites
from sitecal_server.service.actions import about
from sitecal_server.service.pace import Pace
from sitecal_server.store.audit import SERVICE, record
from sitecal_server.store.records import State, Stop
from sitecal_server.store.tables import Entry
from sitecal_shared.errors import SitecalError
from sitecal_shared.protocol.faults import Fault

COMMAND = "sitecal coordinator"


def stop_after(error: Exception, entry: Entry, pace: Pace) -> Stop:
    resume, cancel = (f"{COMMAND} {verb} {entry.study_id}" for verb in ("resume", "cancel"))
    if not isinstance(error, SitecalError):
        return Stop(
            cause=f"The coordinator failed unexpectedly ({type(error).__name__}).",
            cure=f"Its log has the details. To try again: {resume}",
        )
    faults = error.faults if isinstance(error, SitesFailed) else {}
    if Fault.NOT_FINITE in faults.values():
        cure = f"The same settings would fail again. Submit new ones, after: {cancel}"
        return Stop(cause=str(error), cure=cure, sites=tuple(faults))
    cure = f"It goes on by itself once that is mended. To try at once: {resume}"
    if isinstance(error, TooFewSites):
        cure = (
            f"No site can be added to its roster. Submit it again with more, after: {cancel}\n"
            "It goes on as it is only if its sites change their roles or policies."
        )
    elif not entry.proposal.joining:
        cure += f"\nTo go on without a site: {COMMAND} exclude {entry.study_id} SITE"
    retry_at = datetime.now(UTC) + timedelta(seconds=pace.retry_s(entry.failures + 1))
    return Stop(cause=str(error), cure=cure, sites=tuple(faults), retry_at=retry_at)


def stop_for_want_of(gone: Mapping[str, str], entry: Entry) -> Stop:
    study = entry.study_id
    if entry.proposal.joining:
        otherwise = f"To give up its admission: {COMMAND} cancel {study}"
    else:
        otherwise = f"To go on without it: {COMMAND} exclude {study} SITE"
    return Stop(
        cause=" ".join(f"{site!r} {what}." for site, what in gone.items()),
        cure=f"{otherwise}\nOr invite it again and, once it has joined: {COMMAND} resume {study}",
        sites=tuple(gone),
    )


def record_stop(session: Session, entry: Entry, stop: Stop) -> None:
    record(session, SERVICE, "stop", entry.study_id, f"{about(entry)} {stop.cause}".strip())
    entry.move_to(State.STOPPED, stop)
    entry.failures += 1
    # A site that withdrew its approval is offered the study again, and is not sent it till then.
    entry.responses = {s: r for s, r in entry.responses.items() if s not in stop.sites}
