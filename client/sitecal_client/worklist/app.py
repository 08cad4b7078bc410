"""The worklist: its tabs, its pages, and what their templates draw with."""

from functools import lru_cache, partial

from sitecal_client.daily.cases import MOST_MATCHES
from sitecal_client.daily.store import Store
from sitecal_client.folder import SiteFolder
from sitecal_client.worklist import words
from sitecal_client.worklist.adaptation import add_adaptation
from sitecal_client.worklist.audit import add_audit
from sitecal_client.worklist.case import add_case
from sitecal_client.worklist.drift import BLOCK, add_drift
from sitecal_client.worklist.failures import add_failures
from sitecal_client.worklist.guarantee import add_guarantee
from sitecal_client.worklist.ledger import add_ledger
from sitecal_client.worklist.lists import add_lists
from sitecal_client.worklist.maps import add_maps
from sitecal_client.worklist.notices import notices
from sitecal_client.worklist.references import resolve
from sitecal_client.worklist.studies import add_studies
from sitecal_shared.charts.drift import drift_chart
from sitecal_shared.metrics.detail import Row
from sitecal_shared.web.app import create_app
from sitecal_shared.web.rendering import Tab
from sitecal_shared.web.routes import WebApp

TABS = (
    Tab("Cases", "/", also=("/cases", "/unprocessed")),
    Tab("Audit", "/audit", also=("/failures",)),
    Tab("Certificate", "/certificate"),
    Tab("Figures", "/figures"),
    Tab("Drift", "/drift"),
    Tab("Adaptation", "/adaptation"),
    Tab("Studies", "/studies"),
    Tab("Ledger", "/ledger"),
)
PARTS = (
    *(add_lists, add_case, add_maps, add_audit, add_failures),
    *(add_guarantee, add_drift, add_adaptation, add_studies, add_ledger),
)


def create_worklist(folder: SiteFolder) -> WebApp:
    """It reads and writes only the site's folder, so it needs no running daemon."""
    store = Store(folder)
    web = create_app(
        "site",
        folder.root,
        name=folder.settings().name,
        templates=__package__,
        tabs=TABS,
        resolve=partial(resolve, store),
    )
    web.frame.environment.filters.update(
        probability=words.probability,
        as_rows=lambda rates: [Row(labels=(label,), rate=rate) for label, rate in rates.items()],
    )
    web.frame.environment.globals.update(
        notices=partial(notices, store),
        drift_chart=lru_cache(maxsize=2)(drift_chart),
        synthetic=folder.settings().synthetic,
        beside=words.beside,
        BLOCK=BLOCK,
        DECISIONS=words.DECISIONS,
        EXPLANATIONS=words.EXPLANATIONS,
        FILTERS=words.FILTERS,
        MOST_MATCHES=MOST_MATCHES,
        REASONS=words.REASONS,
    )
    for add in PARTS:
        add(web, store)
    return web
