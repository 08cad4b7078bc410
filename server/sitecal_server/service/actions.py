"""What an operator can decide. Each works whether or not the service runs, and is audited."""

import secrets
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from sqlalchemy import delete as delete_from
from sqlalchemy.orm import Session

from sitecal_server.service.coordinator import Coordinator
from sitecal_server.shared_model import SharedModel
from sitecal_server.store.audit import record
from sitecal_server.store.checkpoints import delete_checkpoint, save_checkpoint
from sitecal_server.store.queue import entries_of
from sitecal_server.store.records import OPEN, State
from sitecal_server.store.tables import DriftRow, Entry, StudyResults
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.identity.roster import Roster
from sitecal_shared.protocol.proposal import Approval, Proposal
from sitecal_shared.settings_file import validated
from sitecal_shared.study import Study
from sitecal_shared.text import fold


def submit(
    coordinator: Coordinator,
    study: Study,
    *,
    sites: Sequence[str] = (),
    seed: int = 0,
    model: SharedModel | None = None,
    actor: str,
) -> Proposal:
    """Queue a study among `sites` or, if none is named, among all that are enrolled now.

    With a `model`, the study only evaluates it.
    """
    if model and seed not in (0, model.seed):
        raise SitecalError(f"The seed, {model.seed}, is part of this model. Give no other.")
    roster = coordinator.registry.roster(sites or None)
    given = {"id": secrets.token_hex(6), "study": study, "seed": seed, "roster": roster}
    if model:
        given |= {"seed": model.seed, "model": model.pin}
    proposal = validated(Proposal, given, source="the submission")
    start = model.starting_point(proposal) if model else None
    with coordinator.store.writing() as session:
        _enqueue(session, proposal, actor)
        detail = f"{study.name!r}, seed {proposal.seed}, with {_described(roster)}"
        if model and start:
            save_checkpoint(session, proposal.id, start, replacing=None)
            detail += f", evaluating model {model.pin.sha256}"
        record(session, actor, "submit", proposal.id, detail)
    return proposal


def cancel(coordinator: Coordinator, study: str, *, actor: str) -> Proposal:
    """The checkpoint is kept. Of a finished study, this cancels the admissions still open."""
    with coordinator.store.writing() as session:
        entries = _those(entries_of(session, study), OPEN, otherwise="there is nothing to cancel")
        for entry in entries:
            entry.move_to(State.CANCELLED)
            # These are yet to be told.
            entry.responses = {
                site: response
                for site, response in entry.responses.items()
                if response.approval in (None, Approval.PENDING)
            }
            record(session, actor, "cancel", entry.study_id, about(entry))
    return entries[0].proposal


def resume(coordinator: Coordinator, study: str, *, actor: str) -> Proposal:
    """Queue a stopped or cancelled study again, or a finished one's stopped admissions."""
    with coordinator.store.writing() as session:
        entries = entries_of(session, study, even_cancelled=True)
        finished = entries[0].state is State.FINISHED
        states = [State.STOPPED] if finished else [State.STOPPED, State.CANCELLED]
        for entry in _those(entries, states, otherwise="there is nothing to resume"):
            entry.propose_again(entry.proposal)
            record(session, actor, "resume", entry.study_id, about(entry))
    return entries[0].proposal


def exclude(coordinator: Coordinator, study: str, site: str, *, actor: str) -> Proposal:
    """Go on from the checkpoint without `site`, once the others approve the new roster."""
    with coordinator.store.writing() as session:
        entry = entries_of(session, study)[0]
        _those([entry], OPEN, otherwise="its roster cannot change")
        identities = dict(entry.proposal.roster.identities)
        name = _spelt(site, identities)
        if name is None:
            raise SitecalError(
                f"{site!r} is not in study {entry.study_id}. "
                f"Its sites are {listing(identities, most=40)}."
            )
        del identities[name]
        if not identities:
            raise SitecalError(f"{name!r} is the study's only site. Cancel the study instead.")
        roster = Roster(identities=identities)
        entry.propose_again(entry.proposal.model_copy(update={"roster": roster}))
        record(session, actor, "exclude", entry.study_id, f"{name!r}, leaving {_described(roster)}")
    return entry.proposal


def admit(coordinator: Coordinator, study: str, site: str, *, actor: str) -> Proposal:
    """Queue a hospital to adapt and calibrate a finished study's model."""
    roster = coordinator.registry.roster([site])
    [name] = roster.identities
    with coordinator.store.writing() as session:
        entries = entries_of(session, study)
        [first] = _those(entries[:1], [State.FINISHED], otherwise="no site can join it late yet")
        if any(name in e.proposal.sites for e in entries if e.state is not State.CANCELLED):
            raise SitecalError(
                f"{name!r} is already in study {first.study_id}. "
                f"To see where it stands, run: sitecal coordinator status {first.study_id}"
            )
        proposal = first.proposal.model_copy(update={"roster": roster, "joining": True})
        _enqueue(session, proposal, actor)
        record(session, actor, "admit", proposal.id, _described(roster))
    return proposal


def delete(coordinator: Coordinator, study: str, *, actor: str) -> Proposal:
    """Erase an ended study's model, checkpoint and results. The audit log keeps its events."""
    with coordinator.store.writing() as session:
        entries = entries_of(session, study, even_cancelled=True)
        proposal = entries[0].proposal
        if any(entry.state in OPEN for entry in entries):
            raise SitecalError(f"Study {proposal.id} has work in the queue. Cancel that first.")
        delete_checkpoint(session, proposal.id)
        session.execute(delete_from(StudyResults).where(StudyResults.study_id == proposal.id))
        session.execute(delete_from(DriftRow).where(DriftRow.study_id == proposal.id))
        session.execute(delete_from(Entry).where(Entry.study_id == proposal.id))
        record(session, actor, "delete", proposal.id, repr(proposal.study.name))
    coordinator.store.empty_log()
    return proposal


def about(entry: Entry) -> str:
    """For the audit log, which otherwise could not tell an admission from its study."""
    return f"The admission of {listing(entry.proposal.sites)}." if entry.proposal.joining else ""


def _enqueue(session: Session, proposal: Proposal, actor: str) -> None:
    now = datetime.now(UTC)
    session.add(Entry(study_id=proposal.id, proposal=proposal, submitted=now, submitted_by=actor))


def _those(entries: Sequence[Entry], states: Sequence[State], *, otherwise: str) -> list[Entry]:
    if chosen := [entry for entry in entries if entry.state in states]:
        return chosen
    raise SitecalError(f"Study {entries[0].study_id} is {entries[0].state}, so {otherwise}.")


def _spelt(site: str, names: Iterable[str]) -> str | None:
    return next((name for name in names if fold(name) == fold(site)), None)


def _described(roster: Roster) -> str:
    names = roster.identities
    return f"{listing(names, most=len(names))} (roster {roster.fingerprint})"
