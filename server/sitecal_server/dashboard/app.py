"""The dashboard: its tabs, its pages, and what their templates draw with."""

from functools import lru_cache
from typing import get_args

from markupsafe import Markup

from sitecal_server.dashboard.audit import add_audit
from sitecal_server.dashboard.decisions import add_decisions
from sitecal_server.dashboard.overview import add_overview
from sitecal_server.dashboard.results import add_results
from sitecal_server.dashboard.sites import add_sites
from sitecal_server.dashboard.studies import add_studies
from sitecal_server.service.coordinator import Coordinator
from sitecal_server.store.records import OPEN
from sitecal_shared.charts.learning import learning_chart
from sitecal_shared.metrics.fairness import Measure
from sitecal_shared.report.html import report_section
from sitecal_shared.report.sites import name_order
from sitecal_shared.results import Results
from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.app import create_app
from sitecal_shared.web.rendering import Tab
from sitecal_shared.web.routes import WebApp

TABS = (
    Tab("Overview", "/"),
    Tab("Sites", "/sites"),
    Tab("Studies", "/studies", also=("/submit",)),
    Tab("Results", "/results"),
    Tab("Audit log", "/audit", AccountRole.ADMINISTRATOR, also=("/access-log",)),
)


def create_dashboard(coordinator: Coordinator) -> WebApp:
    """It reads and writes only the coordinator's folder, so it needs no running service."""
    settings, root = coordinator.folder.settings(), coordinator.folder.root
    web = create_app(
        "coordinator", root, name="sitecal coordinator", templates=__package__, tabs=TABS
    )
    environment = web.frame.environment
    environment.filters.update(by_name=lambda names: sorted(names, key=name_order))
    # A live page is fetched again every few seconds, and its charts seldom change.
    environment.globals.update(
        learning_chart=lru_cache(maxsize=16)(learning_chart),
        report_section=lambda results, name: _section(results.model_dump_json(), name),
        synthetic=settings.synthetic,
        GAPS=get_args(Measure),
        OPEN=OPEN,
    )
    for add in (add_overview, add_sites, add_studies, add_decisions, add_results, add_audit):
        add(web, coordinator)
    return web


@lru_cache(maxsize=16)
def _section(results: str, name: str) -> Markup:
    return report_section(Results.model_validate_json(results), name)
