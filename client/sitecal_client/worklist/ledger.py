"""The ledger of everything that left the site."""

import pandas as pd
from starlette.responses import Response

from sitecal_client.daily.store import Store
from sitecal_client.ledger import Head, Ledger
from sitecal_client.ledger_words import in_words
from sitecal_shared.record import Record
from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.downloads import csv_attachment
from sitecal_shared.web.paging import PageNumber, Paging
from sitecal_shared.web.routes import WebApp
from sitecal_shared.web.visit import Visit


class LedgerPage(Record):
    head: Head
    passages: tuple[dict[str, str], ...]
    paging: Paging


def add_ledger(web: WebApp, store: Store) -> None:
    @web.page("/ledger", "ledger.html", role=AccountRole.VIEWER)
    def ledger(page: PageNumber = 1) -> LedgerPage:
        """What left this site, newest first. A ledger that was tampered with is an error."""
        record = Ledger(store.folder.ledger)
        passages = in_words(record.entries)[::-1]
        paging = Paging.of(page, total=len(passages))
        shown = passages[paging.offset : paging.offset + paging.size]
        return LedgerPage(head=record.head, passages=tuple(shown), paging=paging)

    @web.download("/ledger.csv", role=AccountRole.VIEWER)
    def export_ledger(visit: Visit) -> Response:
        """The whole ledger, oldest first."""
        table = pd.DataFrame(in_words(Ledger(store.folder.ledger).entries))
        visit.log("exported the ledger")
        return csv_attachment(table, "ledger.csv")
