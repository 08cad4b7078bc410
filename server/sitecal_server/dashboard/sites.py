"""Who is there, and what each site has to do with the queue."""

from importlib.metadata import version

from sitecal_server.enrolment.registry import OpenInvitation
from sitecal_server.service.coordinator import Coordinator
from sitecal_server.service.status import status
from sitecal_server.service.views import Holdup, SiteView, Status
from sitecal_server.store.records import OPEN
from sitecal_shared.protocol.proposal import Approval
from sitecal_shared.record import Record
from sitecal_shared.report.sites import name_order
from sitecal_shared.roles import Role
from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.routes import WebApp


class Involvement(Record):
    """A site's part in something that is still in the queue."""

    study_id: str
    study: str
    approval: Approval | None  # None until it answers the offer
    answer: str  # the same in words, unless something has since gone wrong there
    holdup: Holdup | None


class SiteRow(SiteView):
    role: Role | None  # in the newest study that it began
    queued: tuple[Involvement, ...]


class Sites(Record):
    service_running: bool
    warnings: tuple[str, ...]
    version: str  # the coordinator's
    sites: tuple[SiteRow, ...]
    invitations: tuple[OpenInvitation, ...]


def add_sites(web: WebApp, coordinator: Coordinator) -> None:
    @web.page("/sites", "sites.html", role=AccountRole.VIEWER)
    def sites() -> Sites:
        """Every enrolled site by name, the open invitations, and what is about to expire."""
        now = status(coordinator)
        by_name = sorted(now.sites, key=lambda site: name_order(site.name))
        return Sites(
            service_running=now.service_running,
            warnings=now.warnings,
            version=version("sitecal"),
            sites=tuple(_row(site, now) for site in by_name),
            invitations=tuple(coordinator.registry.invitations()),
        )


def _row(site: SiteView, now: Status) -> SiteRow:
    role, queued = None, []
    for study in now.studies:
        for entry in (study, *study.admissions):
            role = entry.roles.get(site.name, role)
            if entry.state in OPEN and site.name in entry.approvals:
                holdup = next((h for h in entry.waiting_for if h.site == site.name), None)
                queued.append(
                    Involvement(
                        study_id=study.id,
                        study=study.name,
                        approval=entry.approvals[site.name],
                        answer=entry.answer_of(site.name),
                        holdup=holdup,
                    )
                )
    return SiteRow(**dict(site), role=role, queued=tuple(queued))
