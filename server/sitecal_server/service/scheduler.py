"""Which entry of the queue runs next: the oldest that can."""

import logging
from contextlib import suppress
from datetime import UTC, datetime

from sitecal_server.service.attempt import Attempt
from sitecal_server.service.context import Context
from sitecal_server.service.drift import DriftPoll
from sitecal_server.service.offering import Offers, unapproved
from sitecal_server.service.rosters import Enrolled, enrolled, gone, renewed
from sitecal_server.service.stops import record_stop, stop_for_want_of
from sitecal_server.store.audit import SERVICE, record
from sitecal_server.store.queue import Superseded, open_entries, to_withdraw, unchanged
from sitecal_server.store.records import State
from sitecal_server.store.tables import Entry
from sitecal_shared.errors import listing
from sitecal_shared.identity.roster import Roster

log = logging.getLogger(__name__)


class Scheduler:
    def __init__(self, context: Context) -> None:
        self._context, self._offers = context, Offers(context)
        self._store, self._drift = context.coordinator.store, DriftPoll(context)

    def take_a_turn(self) -> None:
        """Make the offers that are due, and then run one entry for as long as it goes."""
        with self._store.reading() as session:
            # The rest wait for a person's decision.
            entries = [e for e in open_entries(session) if e.stop is None or e.stop.retry_at]
            cancelled = to_withdraw(session)
        with suppress(Superseded):
            for entry in cancelled:
                self._offers.make(entry)
            sites = enrolled(self._context.coordinator.registry) if entries else {}
            entries = [entry for entry in entries if self._roster_stands(entry, sites)]
            # One that the last service left running carries on before anything else.
            chosen = next((entry for entry in entries if entry.state is State.RUNNING), None)
            if chosen is None:
                offered = [self._offers.make(entry) for entry in entries]
                chosen = next(filter(self._can_start, offered), None)
            if chosen:
                Attempt(self._context, chosen).run()
            else:
                self._drift.ask_those_due()

    def _can_start(self, entry: Entry) -> bool:
        if entry.stop and entry.stop.retry_at and entry.stop.retry_at > datetime.now(UTC):
            return False
        online = set(self._context.superlink.present())
        return not unapproved(entry) and online.issuperset(entry.proposal.sites)

    def _roster_stands(self, entry: Entry, sites: Enrolled) -> bool:
        """If not, the entry is stopped or proposed again."""
        proposal, facts = entry.proposal, {"study": entry.study_id}
        if departed := gone(proposal.roster, sites):
            stop = stop_for_want_of(departed, entry)
            with self._store.writing() as session:
                record_stop(session, unchanged(session, entry), stop)
            log.error("%s", stop.cause, extra=facts)
            return False
        if identities := renewed(proposal.roster, sites):
            roster = Roster(identities=proposal.roster.identities | identities)
            detail = f"New identity for {listing(identities)} (roster {roster.fingerprint})"
            with self._store.writing() as session:
                row = unchanged(session, entry)
                row.propose_again(proposal.model_copy(update={"roster": roster}))
                record(session, SERVICE, "change roster", entry.study_id, detail)
            log.warning("%s. Every site must approve again.", detail, extra=facts)
            return False
        return True
