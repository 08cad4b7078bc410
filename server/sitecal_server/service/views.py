"""The status view's records, which are also `status --json`."""

from datetime import datetime
from enum import StrEnum

from sitecal_server.store.records import State, Stop
from sitecal_shared.protocol.proposal import Approval
from sitecal_shared.record import Record
from sitecal_shared.results import RoundLoss
from sitecal_shared.roles import Role
from sitecal_shared.storage.documents import Document


class Reason(StrEnum):
    GONE = "gone"  # revoked, or left
    FAULT = "fault"
    OFFLINE = "offline"
    UNASKED = "unasked"
    PENDING = "pending"
    DECLINED = "declined"
    WORKING = "working"


class Holdup(Record):
    site: str
    reason: Reason
    why: str  # a sentence's rest, after the site's name
    since: datetime | None = None


class SiteView(Record):
    name: str
    enrolment: str  # active, revoked or left
    online: bool
    last_seen: datetime | None
    version: str | None  # when it last answered an offer


class EntryView(Record):
    """A study's own run, or one admission."""

    state: State
    submitted: datetime
    submitted_by: str
    fingerprint: str
    approvals: dict[str, Approval | None]  # of every site in the roster; None until it answers
    roles: dict[str, Role]  # empty until the sites have checked their cases
    stage: str | None
    done: float
    waiting_for: tuple[Holdup, ...]
    held_by: str | None  # what it waits for besides sites: the service, its disk or a study
    stop: Stop | None

    def answer_of(self, site: str) -> str:
        """Its approval, unless something has since gone wrong there."""
        for holdup in self.waiting_for:
            if holdup.site == site and holdup.reason in (Reason.FAULT, Reason.GONE):
                return holdup.reason
        stopped_it = self.stop and site in self.stop.sites
        return self.approvals[site] or (Reason.FAULT if stopped_it else "no answer yet")


class StudyView(EntryView):
    id: str
    name: str
    seed: int
    rounds_done: int
    rounds: int
    training_seconds_left: float | None
    curve: tuple[RoundLoss, ...]
    admissions: tuple[EntryView, ...]


class Status(Document):
    time: datetime
    service_running: bool
    warnings: tuple[str, ...]
    sites: tuple[SiteView, ...]
    studies: tuple[StudyView, ...]  # oldest first
