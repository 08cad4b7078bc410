"""One attempt at a queue entry: from its checkpoint to its end, or to whatever stops it."""

import logging
import math
import statistics
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy.orm import Session

from sitecal_server.checkpoint import Checkpoint
from sitecal_server.link.link import Link
from sitecal_server.rounds.study import admit_site, run_study
from sitecal_server.service.actions import about
from sitecal_server.service.context import Context, Stopping
from sitecal_server.service.metrics import MeteredLink
from sitecal_server.service.rosters import enrolled, gone, renewed
from sitecal_server.service.stops import record_stop, stop_after
from sitecal_server.store.audit import SERVICE, record
from sitecal_server.store.checkpoints import changed_fields, load_checkpoint, save_checkpoint
from sitecal_server.store.database import Unwritable
from sitecal_server.store.queue import Superseded, unchanged
from sitecal_server.store.records import State
from sitecal_server.store.tables import Entry, StudyResults
from sitecal_shared.errors import SitecalError
from sitecal_shared.results import Results, SiteSummary
from sitecal_shared.roles import Role

log = logging.getLogger(__name__)

Change = Callable[[Session, Entry], None]

PAUSED = "Paused until the coordinator can write to its disk"
ROUNDS_IN_AN_ESTIMATE = 5


class Attempt:
    """Raises Superseded if a decision or a change of enrolment overtakes it.

    It is also the `Checkpoints` of the study that it runs.
    """

    def __init__(self, context: Context, entry: Entry) -> None:
        self._context, self._entry = context, entry
        self._store = context.coordinator.store
        self._facts = {"study": entry.study_id}
        self._saved: Checkpoint | None = None
        self._stage_began = time.monotonic()
        self._round_seconds: deque[float] = deque(maxlen=ROUNDS_IN_AN_ESTIMATE)
        self._asked_at = datetime.now(UTC)
        self._reported_offline: set[str] = set()

    def run(self) -> None:
        self._write(_start)
        log.info("Started a study.", extra={**self._facts, "sites": self._entry.proposal.sites})
        try:
            found = self._context.superlink.run(
                self._main, deadline_s=math.inf, waiting=self._waiting
            )
        except (Stopping, Superseded):
            raise
        except Exception as error:
            self._check()  # a site revoked in mid-step is the cause, not whatever followed
            stop = stop_after(error, self._entry, self._context.pace)
            unexpected = not isinstance(error, SitecalError)
            log.error("%s", stop.cause, extra=self._facts, exc_info=unexpected)
            self._write(lambda session, row: record_stop(session, row, stop))
        else:
            self._write(lambda session, row: _finish(session, row, found))
            log.info("Finished a study.", extra=self._facts)

    def load(self) -> Checkpoint | None:
        with self._store.reading() as session:
            self._saved = load_checkpoint(session, self._entry.study_id)
        return self._saved

    def save(self, checkpoint: Checkpoint) -> None:
        if not changed_fields(checkpoint, self._saved):
            return  # and a study that fails at the same place each time still backs off
        training = checkpoint.training if self._entry.proposal.trains else None
        before = self._saved and self._saved.training
        standing: dict[str, object] = {
            "rounds_done": training.rounds_done if training else 0,
            "curve": training.losses if training else (),
        }
        if training and training.rounds_done > (before.rounds_done if before else 0):
            self._round_seconds.append(time.monotonic() - self._stage_began)
            self._context.counters.count_round(self._round_seconds[-1])
            standing["round_seconds"] = statistics.median(self._round_seconds)

        def change(session: Session, row: Entry) -> None:
            save_checkpoint(session, row.study_id, checkpoint, replacing=self._saved)
            row.standing, row.failures = row.standing.model_copy(update=standing), 0

        self._write(change)
        self._saved = checkpoint

    def _main(self, link: Link) -> Results | SiteSummary:
        watched = _WatchedLink(MeteredLink(link, self._context.counters), self._between_steps)
        proposal = self._entry.proposal
        if not proposal.joining:
            return run_study(
                watched,
                proposal,
                checkpoints=self,
                synthetic=self._context.coordinator.folder.settings().synthetic,
                progress=self._progress,
                opened=self._opened,
            ).results
        self._progress("Adapting and calibrating", 0)
        finished = self.load()
        assert finished
        return admit_site(watched, proposal, finished, self._opened)

    def _opened(self, roles: dict[str, Role]) -> None:
        self._note(standing=self._entry.standing.model_copy(update={"roles": roles}))

    def _progress(self, doing: str, done: float) -> None:
        self._stage_began = time.monotonic()
        log.info("%s", doing, extra=self._facts)
        self._note(standing=self._entry.standing.model_copy(update={"stage": doing, "done": done}))

    def _between_steps(self) -> None:
        self._check()
        self._asked_at = datetime.now(UTC)
        self._reported_offline.clear()
        if self._entry.awaited:
            self._note(awaited=(), awaited_since=None)

    def _waiting(self, sites: Sequence[str]) -> None:
        self._check()
        if tuple(sites) != self._entry.awaited:
            self._note(awaited=tuple(sites), awaited_since=self._asked_at)
        offline = set(sites).difference(self._context.superlink.present())
        for site in sorted(offline - self._reported_offline):
            log.warning("Waiting for %r, which is offline.", site, extra=self._facts)
        self._reported_offline = offline

    def _check(self) -> None:
        self._context.end_if_stopping()
        with self._store.reading() as session:
            unchanged(session, self._entry)
        roster, sites = self._entry.proposal.roster, enrolled(self._context.coordinator.registry)
        if gone(roster, sites) or renewed(roster, sites):
            raise Superseded

    def _note(self, **columns: object) -> None:
        """For the status view only, so a full disk need not hold it up."""
        with suppress(Unwritable):
            with self._store.writing() as session:
                row = unchanged(session, self._entry)
                for name, value in columns.items():
                    setattr(row, name, value)
            self._entry = row

    def _write(self, change: Change) -> None:
        """On a full disk, hold on to what the sites sent rather than ask them for it again."""
        context = self._context
        try:
            while True:
                try:
                    with self._store.writing() as session:
                        row = unchanged(session, self._entry)
                        change(session, row)
                    self._entry = row
                    return
                except Unwritable as error:
                    if not context.unable_to_save.is_set():
                        context.unable_to_save.set()
                        log.error("%s The study waits until then.", error, extra=self._facts)
                    self._note(standing=self._entry.standing.model_copy(update={"stage": PAUSED}))
                    context.stop.wait(context.pace.disk_s)
                    self._check()
        finally:
            context.unable_to_save.clear()


@dataclass(frozen=True)
class _WatchedLink:
    link: Link
    before_each: Callable[[], None]

    def exchange(self, requests: Mapping[str, bytes], *, reply_limit: int) -> Mapping[str, bytes]:
        self.before_each()
        return self.link.exchange(requests, reply_limit=reply_limit)


def _start(session: Session, row: Entry) -> None:
    record(session, SERVICE, "start", row.study_id, about(row))
    row.move_to(State.RUNNING)


def _finish(session: Session, row: Entry, found: Results | SiteSummary) -> None:
    if isinstance(found, Results):
        session.add(StudyResults(study_id=row.study_id, results=found))
    else:
        kept = session.get_one(StudyResults, row.study_id)
        summaries = (*kept.results.summaries, found)
        kept.results = kept.results.model_copy(update={"summaries": summaries})
    row.move_to(State.FINISHED)
    row.standing = row.standing.model_copy(update={"stage": None, "done": 1})
    record(session, SERVICE, "finish", row.study_id, about(row))
