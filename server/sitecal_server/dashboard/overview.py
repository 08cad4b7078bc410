"""The first page: who is there, what is in the queue, and how each site fared."""

from sitecal_server.dashboard.findings import Findings, findings, finished_studies
from sitecal_server.service.coordinator import Coordinator
from sitecal_server.service.status import status
from sitecal_server.service.views import Status
from sitecal_shared.record import Record
from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.routes import WebApp


class Overview(Record):
    status: Status
    latest: Findings | None


def add_overview(web: WebApp, coordinator: Coordinator) -> None:
    @web.page("/", "overview.html", role=AccountRole.VIEWER)
    def overview() -> Overview:
        """The sites and the studies, and the results of the newest finished study."""
        newest = finished_studies(coordinator)[:1]
        latest = findings(coordinator, newest[0].id) if newest else None
        return Overview(status=status(coordinator), latest=latest)
