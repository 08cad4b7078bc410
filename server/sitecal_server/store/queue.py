"""Finding entries in the queue."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from sitecal_server.store.records import OPEN, State
from sitecal_server.store.tables import Entry
from sitecal_shared.errors import SitecalError
from sitecal_shared.text import fold

_IN_ORDER = select(Entry).order_by(Entry.number)


class Superseded(Exception):
    """Someone decided otherwise about an entry while the service worked on it."""


def all_entries(session: Session) -> list[Entry]:
    return list(session.scalars(_IN_ORDER))


def open_entries(session: Session) -> list[Entry]:
    return list(session.scalars(_IN_ORDER.where(Entry.state.in_(OPEN))))


def to_withdraw(session: Session) -> list[Entry]:
    """Cancelled, and still awaiting some operator's decision."""
    chosen = _IN_ORDER.where(Entry.state == State.CANCELLED, Entry.responses != {})
    return list(session.scalars(chosen))


def entries_of(session: Session, study: str, *, even_cancelled: bool = False) -> list[Entry]:
    """The study with this id or name, and then its admissions.

    Cancelled studies give way to a namesake, unless the caller may mean `even_cancelled` ones.
    """
    if found := list(session.scalars(_IN_ORDER.where(Entry.study_id == study.strip().lower()))):
        return found
    everything = all_entries(session)
    found = [entry for entry in everything if fold(entry.proposal.study.name) == fold(study)]
    if not found:
        raise SitecalError(f"There is no study {study!r}. The latest:{_latest(everything)}")
    named = [entry for entry in found if not entry.proposal.joining]
    meant = [e for e in named if even_cancelled or e.state is not State.CANCELLED] or named
    if len(meant) > 1:
        raise SitecalError(f"Several studies are named {study!r}. Give an id:{_latest(meant)}")
    return [entry for entry in found if entry.study_id == meant[0].study_id]


def _latest(entries: list[Entry]) -> str:
    lines = [
        f"\n  {entry.study_id}  {entry.state}, submitted "
        f"{entry.submitted.astimezone():%Y-%m-%d %H:%M}: {entry.proposal.study.name}"
        for entry in reversed(entries)
        if not entry.proposal.joining
    ]
    return "".join(lines[:10]) or " none."


def unchanged(session: Session, entry: Entry) -> Entry:
    """The entry's row in this session, unless a decision has been made since it was read."""
    row = session.get(Entry, entry.number)
    if row is None or row.revision != entry.revision:
        raise Superseded
    return row
