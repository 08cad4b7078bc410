"""The gallery of audited cases that the model got wrong."""

from sitecal_client.daily.cases import Case
from sitecal_client.daily.failures import failure_ids, predicted
from sitecal_client.daily.store import Store
from sitecal_shared.record import Record
from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.paging import PageNumber, Paging
from sitecal_shared.web.routes import WebApp

# Each has maps to compute.
CASES_ON_A_PAGE = 6


class Failures(Record):
    cases: tuple[Case, ...]
    paging: Paging


def add_failures(web: WebApp, store: Store) -> None:
    @web.page("/failures", "failures.html", role=AccountRole.VIEWER)
    def failures(page: PageNumber = 1) -> Failures:
        """Audited cases whose likeliest label was not the diagnosis, most confident first."""
        ids = failure_ids(store)
        paging = Paging.of(page, total=len(ids), size=CASES_ON_A_PAGE)
        shown = ids[paging.offset : paging.offset + paging.size]
        return Failures(cases=predicted(store, shown), paging=paging)
