"""One case."""

from sitecal_client.daily.cases import CaseHistory, case_history
from sitecal_client.daily.records import find_case
from sitecal_client.daily.store import Store
from sitecal_client.daily.tables import OTHER, UNOBTAINABLE
from sitecal_client.release.manifest import load_manifest
from sitecal_client.worklist.explanation import Explanation, explain
from sitecal_client.worklist.lists import LARGEST_ID
from sitecal_client.worklist.references import reference
from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.routes import WebApp
from sitecal_shared.web.visit import NotFound, Visit


class CaseView(CaseHistory):
    explanation: Explanation | None  # of `case.prediction`
    choices: tuple[str, ...]  # the diagnoses that may be recorded; none outside the audit


def add_case(web: WebApp, store: Store) -> None:
    @web.page("/cases/{case_id}", "case.html", role=AccountRole.VIEWER)
    def case(visit: Visit, case_id: int) -> CaseView:
        """A case, why it was decided so, and its history. An audit hides all but its slides."""
        history = viewed_case(store, visit, case_id, "viewed a case")
        made = history.case.prediction
        return CaseView(
            **dict(history),
            explanation=explain(store.folder, made) if made else None,
            choices=_choices(store, history.case.patient) if history.case.audit else (),
        )


def known_case(store: Store, case_id: int) -> CaseHistory:
    if not 0 < case_id <= LARGEST_ID or not (history := case_history(store, case_id)):
        raise NotFound("There is no such case. Find the patient in the list of cases.")
    return history


def viewed_case(store: Store, visit: Visit, case_id: int, action: str) -> CaseHistory:
    """Logs it before anything is shown."""
    history = known_case(store, case_id)
    visit.log(action, reference(store, case_id, history.case.patient))
    return history


def _choices(store: Store, patient: str) -> tuple[str, ...]:
    """In the study's order, which says nothing of the prediction."""
    with store.reading() as connection:
        classes = case.probabilities if (case := find_case(connection, patient)) else ()
    outside = load_manifest(store.folder).study.out_of_domain
    return tuple(dict.fromkeys((*classes, *outside, OTHER, UNOBTAINABLE)))
