"""Offering queued studies to the sites that are there. Only between studies."""

import logging
import time
from collections import Counter
from collections.abc import Sequence

from sitecal_server.asking import SitesFailed
from sitecal_server.link.link import SitesAbsent
from sitecal_server.rounds.offers import offer
from sitecal_server.service.context import Context
from sitecal_server.service.metrics import MeteredLink
from sitecal_server.store.queue import unchanged
from sitecal_server.store.records import Response
from sitecal_server.store.sightings import sighting_of
from sitecal_server.store.tables import Entry
from sitecal_shared.errors import SitecalError
from sitecal_shared.protocol.faults import EXPLANATIONS
from sitecal_shared.protocol.proposal import Approval, Proposal
from sitecal_shared.protocol.statuses import Answer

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
        keys = {site: (entry.number, entry.revision, site) for site in unapproved(entry)}
        asked = [
            site
            for site, key in keys.items()
            if site in present
            and now >= max(self._due.get(key, now), self._silent_until.get(site, now))
        ]
        if not asked:
            return entry
        answers = self._ask(entry.proposal, asked)
        for site, answer in answers.items():
            self._put_off(keys[site], answer)
        return self._save(entry, answers)

    def _ask(self, proposal: Proposal, sites: Sequence[str]) -> dict[str, Answer | str]:
        """One site's failure ends an exchange, so the others are then asked without it."""
        context = self._context
        try:
            return dict(
                context.superlink.run(
                    lambda link: offer(MeteredLink(link, context.counters), proposal, sites),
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
            return self._ask(proposal, sites[:half]) | self._ask(proposal, sites[half:])
        return self._ask(proposal, [site for site in sites if site not in problems]) | problems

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
