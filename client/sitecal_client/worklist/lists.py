"""The list of cases, its export, and the slides that are unprocessed."""

from typing import Annotated, Literal

from fastapi import Query
from starlette.responses import Response

from sitecal_client.daily.cases import (
    CasePage,
    CaseQuery,
    UnprocessedSlide,
    cases_table,
    list_cases,
    unprocessed_slides,
)
from sitecal_client.daily.status import workload
from sitecal_client.daily.store import Store
from sitecal_client.daily.tables import Cause, Decision
from sitecal_client.worklist.notices import Notices, notices
from sitecal_shared.conformal.patients import Reason
from sitecal_shared.record import Record
from sitecal_shared.report.wording import counted
from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.downloads import csv_attachment
from sitecal_shared.web.paging import PAGE_SIZE
from sitecal_shared.web.routes import WebApp
from sitecal_shared.web.visit import Visit

VIEWER = AccountRole.VIEWER
LARGEST_ID = 2**63 - 1

Show = Annotated[Decision | Reason | None, Query(description="Only this decision, or reason.")]
Search = Annotated[
    str, Query(max_length=500, description="The start of a patient's id or a slide's name.")
]
After = Annotated[int, Query(ge=0, le=LARGEST_ID, description="The `next` of the page before.")]


class Worklist(CasePage):
    query: CaseQuery
    counts: dict[Decision, int]
    unprocessed_slides: int
    notices: Notices


class Unprocessed(Record):
    counts: dict[Cause, int]
    cause: Cause | None
    slides: tuple[UnprocessedSlide, ...]
    next: int | None


def add_lists(web: WebApp, store: Store) -> None:
    @web.page("/", "cases.html", role=VIEWER)
    def cases(
        show: Show = None,
        search: Search = "",
        sort: Literal["changed", "patient", "confidence", "ood_score"] = "changed",
        descending: bool = True,
        page: Annotated[
            str | None, Query(description="`last`, or another page's `next` or `previous`.")
        ] = None,
    ) -> Worklist:
        """A page of cases. One that awaits audit has no prediction, and sorts as if it had none."""
        backwards = page == "last" or (page or "").startswith("-")
        after = None if page in (None, "last") else str(page).removeprefix("-")
        order = {"order": sort, "descending": descending, "after": after, "backwards": backwards}
        query = _query(show, search).model_copy(update=order)
        found, work = list_cases(store, query), workload(store)
        return Worklist(
            **dict(found) | {"previous": found.previous and f"-{found.previous}"},
            query=query,
            counts=work.cases,
            unprocessed_slides=sum(work.unprocessed_slides.values()),
            notices=notices(store),
        )

    @web.download("/cases.csv", role=VIEWER)
    def export_cases(visit: Visit, show: Show = None, search: Search = "") -> Response:
        """Every case that the filter and the search keep, as `sitecal site cases --out` writes."""
        table = cases_table(store, _query(show, search))
        # The words searched for may be a patient's id.
        how = [counted(len(table), "row"), show and f"only {show}", search and "from a search"]
        visit.log("exported cases", ", ".join(filter(None, how)))
        return csv_attachment(table, "cases.csv")

    @web.page("/unprocessed", "unprocessed.html", role=VIEWER)
    def unprocessed(cause: Cause | None = None, after: After = 0) -> Unprocessed:
        """The slides that are unprocessed for one cause, by default the most serious."""
        counts = workload(store).unprocessed_slides
        cause = cause or next((cause for cause, count in counts.items() if count), None)
        found = unprocessed_slides(store, cause, after=after, limit=PAGE_SIZE + 1) if cause else []
        return Unprocessed(
            counts=counts,
            cause=cause,
            slides=tuple(found[:PAGE_SIZE]),
            next=found[PAGE_SIZE - 1].id if len(found) > PAGE_SIZE else None,
        )


def _query(show: Decision | Reason | None, search: str) -> CaseQuery:
    if isinstance(show, Decision):
        return CaseQuery(decision=show, search=search)
    return CaseQuery(reason=show, search=search)
