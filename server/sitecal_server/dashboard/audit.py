"""One log from two databases: decisions about studies and sites, and the use of accounts."""

import heapq
from collections.abc import Iterator
from datetime import datetime
from itertools import islice

from sitecal_server.service.coordinator import Coordinator
from sitecal_server.service.status import audit_log
from sitecal_shared.record import Record
from sitecal_shared.web.access.log import AccessLog
from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.paging import PageNumber, Paging
from sitecal_shared.web.routes import WebApp


class Event(Record):
    time: datetime
    actor: str
    action: str
    study_id: str | None = None
    detail: str


class AuditPage(Record):
    events: tuple[Event, ...]
    paging: Paging


def add_audit(web: WebApp, coordinator: Coordinator) -> None:
    @web.page("/audit", "audit.html", role=AccountRole.ADMINISTRATOR)
    def audit(study: str | None = None, page: PageNumber = 1) -> AuditPage:
        """Who did what, newest first. With a study's id, only what was done to that study."""
        decisions = [
            Event(**event.model_dump(exclude={"number"}))
            for event in reversed(audit_log(coordinator))
            if study in (None, event.study_id)
        ]
        accesses = web.access.log.page().paging
        paging = Paging.of(page, total=len(decisions) + (0 if study else accesses.total))
        others = () if study else _accesses(web.access.log, accesses.pages)
        merged = heapq.merge(decisions, others, key=lambda event: event.time, reverse=True)
        shown = islice(merged, paging.offset, paging.offset + paging.size)
        return AuditPage(events=tuple(shown), paging=paging)


def _accesses(log: AccessLog, pages: int) -> Iterator[Event]:
    for page in range(1, pages + 1):
        for entry in log.page(page).entries:
            yield Event(time=entry.time, actor=entry.who, action=entry.action, detail=entry.target)
