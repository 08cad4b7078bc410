"""Offering queued studies to the sites that are there, and withdrawing cancelled ones.

Only between studies: a site takes an offer as the end of the job that it has open.
"""

import logging
import time
from collections import Counter
from collections.abc import Sequence

from sitecal_server.asking import Job, SitesFailed
from sitecal_server.link.link import SitesAbsent
from sitecal_server.service.context import Context
from sitecal_server.service.metrics import MeteredLink
from sitecal_server.store.queue import unchanged
from sitecal_server.store.records import Response, State
from sitecal_server.store.sightings import sighting_of
from sitecal_server.store.tables import Entry
from sitecal_shared.errors import SitecalError
from sitecal_shared.protocol.faults import EXPLANATIONS
from sitecal_shared.protocol.proposal import Approval
from sitecal_shared.protocol.statuses import Answer
from sitecal_shared.protocol.steps import Offer

log = logging.getLogger(__name__)

SILENT = "did not answer the offer; it may be busy, or have just lost its connection"
UNREADABLE = "gave an unreadable answer to the offer; run one version of sitecal everywhere"


def unapproved(entry: Entry) -> list[str]:
    approved = {s for s, answer in entry.responses.items() if answer.approval is Approval.APPROVED}
    return [site for site in entry.proposal.sites if site not in approved]


class Offers:
    def __init__(self, context: Context) -> None:
        self._context = context
        # By entry, revision and site: any decision about an entry makes its offers due at once.
        self._due: dict[tuple[int, int, str], float] = {}
        self._faults: Counter[tuple[int, int, str]] = Counter()
        # A silent site costs a whole deadline, so it is left alone for every entry.
        self._silent_until: dict[str, float] = {}

    def make(self, entry: Entry) -> Entry:
        """Ask whoever is online, due and yet to approve. Returns the entry with their answers."""
        present, now = set(self._context.superlink.present()), time.monotonic()
        offer = Offer(proposal=entry.proposal, withdrawn=entry.state is State.CANCELLED)
        undecided = entry.responses if offer.withdrawn else unapproved(entry)
        keys = {site: (entry.number, entry.revision, site) for site in undecided}
        asked = [
            site
            for site, key in keys.items()
            if site in present
            and now >= max(self._due.get(key, now), self._silent_until.get(site, now))
        ]
        if not asked:
            return entry
        answers = self._ask(offer, asked)
        for site, answer in answers.items():
            self._put_off(keys[site], answer)
        return self._save(entry, answers)

    def _ask(self, offer: Offer, sites: Sequence[str]) -> dict[str, Answer | str]:
        """One site's failure ends an exchange, so the others are then asked without it."""
        context = self._context
        try:
            return dict(
                context.superlink.run(
                    lambda link: Job(MeteredLink(link, context.counters)).tell(offer, sites),
                    deadline_s=context.pace.answer_s,
                    waiting=lambda _: context.end_if_stopping(),
                )
            )
        except SitesAbsent as absence:
            problems = dict.fromkeys(absence.sites, SILENT)
        except SitesFailed as failure:
            problems = {site: EXPLANATIONS[fault] for site, fault in failure.faults.items()}
        except SitecalError:
            if len(sites) == 1:
                return {sites[0]: UNREADABLE}
            half = len(sites) // 2
            return self._ask(offer, sites[:half]) | self._ask(offer, sites[half:])
        return self._ask(offer, [site for site in sites if site not in problems]) | problems

    def _put_off(self, key: tuple[int, int, str], answer: Answer | str) -> None:
        pace, now = self._context.pace, time.monotonic()
        if isinstance(answer, Answer):
            self._due[key] = now + pace.offer_s
            del self._faults[key]
        elif answer == SILENT:
            self._silent_until[key[-1]] = now + pace.first_retry_s
        else:
            # A site records each fault in its ledger, though not an answer that it repeats.
            self._faults[key] += 1
            self._due[key] = now + pace.retry_s(self._faults[key])

    def _save(self, entry: Entry, answers: dict[str, Answer | str]) -> Entry:
        with self._context.coordinator.store.writing() as session:
            row = unchanged(session, entry)
            if row.state is State.CANCELLED:
                told = {site for site, answer in answers.items() if answer != SILENT}
                row.responses = {s: r for s, r in row.responses.items() if s not in told}
                return row
            for site, answer in answers.items():
                if isinstance(answer, Answer):
                    response = Response(approval=answer.approval)
                    sighting_of(session, site).version = answer.version
                else:
                    response = Response(problem=answer)
                if row.responses.get(site) != response:
                    row.responses = row.responses | {site: response}
                    facts = {"study": entry.study_id, "site": site, **dict(response)}
                    log.info("Offered a study to a site.", extra=facts)
        return row
