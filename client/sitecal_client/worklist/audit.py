"""The audit queue, and recording a diagnosis."""

from pydantic import Field

from sitecal_client.daily.audit import AwaitingDiagnosis, audit_queue
from sitecal_client.daily.cases import case_history
from sitecal_client.daily.diagnoses import record_diagnosis
from sitecal_client.daily.status import workload
from sitecal_client.daily.store import Store
from sitecal_client.worklist.lists import After
from sitecal_client.worklist.references import reference
from sitecal_shared.record import Record
from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.paging import PAGE_SIZE
from sitecal_shared.web.routes import WebApp
from sitecal_shared.web.visit import Done, NotFound, Visit


class Queue(Record):
    waiting: tuple[AwaitingDiagnosis, ...]
    total: int
    next: int | None


class GivenDiagnosis(Record):
    patient: str
    diagnosis: str = Field(description="One of the case's `choices`.")
    correcting: bool = Field(default=False, description="Replace an earlier diagnosis.")


def add_audit(web: WebApp, store: Store) -> None:
    @web.page("/audit", "audit.html", role=AccountRole.VIEWER)
    def audit(after: After = 0) -> Queue:
        """The randomly drawn patients who await a diagnosis, oldest first."""
        found = audit_queue(store, after=after, limit=PAGE_SIZE + 1)
        return Queue(
            waiting=tuple(found[:PAGE_SIZE]),
            total=workload(store).audits_pending,
            next=found[PAGE_SIZE - 1].arrival if len(found) > PAGE_SIZE else None,
        )

    @web.change("/diagnoses", role=AccountRole.PATHOLOGIST)
    def diagnose(visit: Visit, form: GivenDiagnosis) -> Done:
        """Record an audited patient's diagnosis, after which their prediction is shown."""
        if not (history := case_history(store, form.patient)):
            raise NotFound("There is no such patient. Choose one from the audit queue.")
        case = history.case
        done = record_diagnosis(
            store, case.patient, form.diagnosis, actor=visit.user.in_log, correcting=form.correcting
        )
        if done.new:
            action = "corrected a diagnosis" if case.diagnosis else "recorded a diagnosis"
            visit.log(action, reference(store, case.id, case.patient))
        # The message is stored with the session, so it names nobody.
        message = "The diagnosis is recorded." if done.new else "That was already recorded."
        return Done(message=message, location=f"/cases/{case.id}")
