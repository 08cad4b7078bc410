"""The list of studies, and one study's progress."""

import tomli_w

from sitecal_server.service.coordinator import Coordinator
from sitecal_server.service.status import status
from sitecal_server.service.views import StudyView
from sitecal_server.store.queue import entries_of
from sitecal_server.store.records import State
from sitecal_shared.errors import SitecalError
from sitecal_shared.protocol.pinned import PinnedModel
from sitecal_shared.protocol.proposal import Proposal
from sitecal_shared.record import Record
from sitecal_shared.settings.untrained import settings_in_force
from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.paging import PageNumber, Paging
from sitecal_shared.web.routes import WebApp
from sitecal_shared.web.visit import NotFound


class Studies(Record):
    service_running: bool
    warnings: tuple[str, ...]
    studies: tuple[StudyView, ...]
    paging: Paging


class StudyDetail(Record):
    service_running: bool
    warnings: tuple[str, ...]
    study: StudyView
    settings: str  # TOML, with every default spelt out
    model: PinnedModel | None  # an earlier study's, which this one only evaluates
    admissible: tuple[str, ...]  # the active sites that could still join it


def add_studies(web: WebApp, coordinator: Coordinator) -> None:
    @web.page("/studies", "studies.html", role=AccountRole.VIEWER)
    def studies(page: PageNumber = 1) -> Studies:
        """The studies, newest first."""
        now = status(coordinator)
        paging = Paging.of(page, total=len(now.studies))
        return Studies(
            service_running=now.service_running,
            warnings=now.warnings,
            studies=now.studies[::-1][paging.offset :][: paging.size],
            paging=paging,
        )

    @web.page("/studies/{study}", "study.html", role=AccountRole.VIEWER)
    def study(study: str) -> StudyDetail:
        """One study: its stage, its learning curve, whom it waits for, and why it stopped."""
        proposal = proposal_of(coordinator, study)
        now = status(coordinator, proposal.id)
        [view] = now.studies
        entries = [e for e in (view, *view.admissions) if e.state is not State.CANCELLED]
        members = {site for entry in entries for site in entry.approvals}
        others = (s.name for s in now.sites if s.enrolment == "active" and s.name not in members)
        return StudyDetail(
            service_running=now.service_running,
            warnings=now.warnings,
            study=view,
            settings=tomli_w.dumps(settings_in_force(proposal.study)),
            model=proposal.model,
            admissible=tuple(others) if view.state is State.FINISHED else (),
        )


def proposal_of(coordinator: Coordinator, study: str) -> Proposal:
    with coordinator.store.reading() as session:
        try:
            return entries_of(session, study)[0].proposal
        except SitecalError as error:
            raise NotFound(str(error)) from error
