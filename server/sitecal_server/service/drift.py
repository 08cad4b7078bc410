"""Asking the sites of finished studies about drift. Only between studies."""

import logging
import time
from collections import deque

from sitecal_server.asking import Job
from sitecal_server.link.link import Link, SitesAbsent
from sitecal_server.service.context import Context
from sitecal_server.service.metrics import MeteredLink
from sitecal_server.store.drift import drift_reports, save_drift, sites_with_a_model
from sitecal_shared.errors import SitecalError
from sitecal_shared.protocol.steps import AskDrift
from sitecal_shared.roles import DriftStatus

log = logging.getLogger(__name__)


class DriftPoll:
    """One site at a time, so that one's fault costs no other its answer."""

    def __init__(self, context: Context) -> None:
        self._context, self._store = context, context.coordinator.store
        self._waiting: deque[tuple[str, str]] = deque()  # study and site
        self._due: dict[tuple[str, str], float] = {}
        # A silent site costs a whole deadline, so it is left alone for every study.
        self._silent_until: dict[str, float] = {}
        self._next_listing = 0.0

    def ask_those_due(self) -> None:
        """Stops after a moment, to let the queue go first, and carries on at the next call."""
        pace, began = self._context.pace, time.monotonic()
        if not self._waiting and began >= self._next_listing:
            self._next_listing = began + pace.offer_s
            with self._store.reading() as session:
                pairs = sites_with_a_model(session)
            self._waiting.extend(pair for pair in pairs if began >= self._due.get(pair, began))
        present = set(self._context.superlink.present())
        while self._waiting:
            study, site = self._waiting.popleft()
            if site in present and began >= self._silent_until.get(site, began):
                self._ask(study, site)
                if time.monotonic() >= began + pace.look_s:
                    return

    def _ask(self, study: str, site: str) -> None:
        context, pace = self._context, self._context.pace

        def ask(link: Link) -> DriftStatus:
            job = Job(MeteredLink(link, context.counters))
            return job.tell(AskDrift(study_id=study), [site])[site].status

        try:
            status = context.superlink.run(
                ask, deadline_s=pace.answer_s, waiting=lambda _: context.end_if_stopping()
            )
        except SitesAbsent:
            self._silent_until[site] = time.monotonic() + pace.drift_s
        except SitecalError as error:
            # A site records each fault in its ledger, though not an answer that it repeats.
            self._due[study, site] = time.monotonic() + pace.longest_retry_s
            cause = str(error).splitlines()[-1].strip()
            log.warning("No drift status: %s", cause, extra={"study": study, "site": site})
        else:
            # The first answer can come before the site's watcher has met its new release.
            pause = pace.drift_s if (study, site) in self._due else pace.drift_s / 5
            self._due[study, site] = time.monotonic() + pause
            self._save(study, site, status)

    def _save(self, study: str, site: str, status: DriftStatus) -> None:
        with self._store.writing() as session:
            before = drift_reports(session, study).get(site)
            save_drift(session, study, site, status)
        if status is DriftStatus.ALARM and not (before and before.status is status):
            log.warning("%r has a drift alarm.", site, extra={"study": study, "site": site})
