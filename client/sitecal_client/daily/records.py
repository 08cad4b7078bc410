"""Writing a case's state: its slides, what holds it up, and what lists may show of it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Row, bindparam, delete, insert, select, update

from sitecal_client.daily.tables import Audit, Cause, Decision, cases, predictions, slides
from sitecal_shared.conformal.patients import Reason
from sitecal_shared.text import fold

HIDDEN = -1.0  # sorts below every probability and distance
_AT_ONCE = 1000

# For each slide, why it is unprocessed and the details, or None. An empty name stands for a fault
# of the patient's rows that is no one slide's.
SlideStates = Mapping[str, tuple[Cause, str] | None]

# Built once: building a statement costs more than running it.
_UPDATE = update(cases).where(cases.c.id == bindparam("case"))
_CLEAR = delete(slides).where(slides.c.case_id == bindparam("case"))
_WITH_PREDICTION = (
    select(cases, predictions.c.probabilities, predictions.c.content)
    .add_columns(predictions.c.reason.label("why"), predictions.c.ood_score.label("distance"))
    .outerjoin(predictions, predictions.c.id == cases.c.prediction_id)
    .where(cases.c.patient == bindparam("patient"))
)


@dataclass(slots=True)
class Known:
    inputs: dict[str, Any] | None
    slides: dict[str, tuple[Cause, str] | None] = field(default_factory=dict)


def chunks(names: Sequence[str]) -> Iterator[Sequence[str]]:
    return (names[start : start + _AT_ONCE] for start in range(0, len(names), _AT_ONCE))


def known_cases(connection: Connection, patients: Sequence[str]) -> dict[str, Known]:
    known: dict[str, Known] = {}
    for patient, inputs, slide, cause, detail in connection.execute(
        select(cases.c.patient, cases.c.inputs, slides.c.name, slides.c.cause, slides.c.detail)
        .join(slides, slides.c.case_id == cases.c.id)
        .where(cases.c.patient.in_(patients))
    ):
        known.setdefault(patient, Known(inputs)).slides[slide] = cause and (Cause(cause), detail)
    return known


def find_case(connection: Connection, patient: str) -> Row[Any] | None:
    return connection.execute(_WITH_PREDICTION, {"patient": patient}).first()


def open_case(connection: Connection, patient: str) -> Row[Any]:
    """The patient's case, made if there is none."""
    if case := find_case(connection, patient):
        return case
    new = {"patient": patient, "search_key": fold(patient), "changed": datetime.now(UTC)}
    connection.execute(insert(cases), new | {"consecutive": False} | _unprocessed(Cause.AWAITED))
    return open_case(connection, patient)


def set_slides(connection: Connection, case: Row[Any], states: SlideStates, **changes: Any) -> None:
    connection.execute(_CLEAR, {"case": case.id})
    rows = ((name, state or (None, "")) for name, state in states.items())
    add_slides(connection, case.id, ((name, cause, why) for name, (cause, why) in rows))
    causes = {state[0] for state in states.values() if state}
    hold = next((cause for cause in Cause if cause in causes), None)
    change_case(connection, case, hold=hold, **changes)


def add_slides(
    connection: Connection, case_id: int | None, rows: Iterable[tuple[str, Cause | None, str]]
) -> None:
    if values := [
        {"case_id": case_id, "name": name, "search_key": fold(name), "cause": cause, "detail": why}
        for name, cause, why in rows
    ]:
        connection.execute(insert(slides), values)


def change_case(connection: Connection, case: Row[Any], **changes: Any) -> None:
    """With a new `prediction_id` come its `why`, `probabilities` and `distance`."""
    now = {**case._mapping, **changes}
    if now["hold"]:
        shown = _unprocessed(now["hold"])
    elif now["audit"] == Audit.PENDING:
        shown = _shown(Decision.AUDIT, Decision.AUDIT)
    else:
        confidence = max(now["probabilities"].values())
        shown = _shown(decision_of(now["why"]), now["why"], confidence, now["distance"])
    stored = {name: value for name, value in changes.items() if name in cases.c}
    if any(now[name] != value for name, value in shown.items()) or "prediction_id" in changes:
        stored |= shown | {"changed": datetime.now(UTC)}
    if stored:
        connection.execute(_UPDATE, {"case": case.id, **stored})


def decision_of(reason: str) -> Decision:
    return Decision.REPORT if reason == Reason.SINGLE else Decision.REFER


def _unprocessed(cause: str) -> dict[str, object]:
    return _shown(Decision.UNPROCESSED, cause)


def _shown(
    decision: Decision, reason: str, confidence: float = HIDDEN, ood_score: float = HIDDEN
) -> dict[str, object]:
    return {
        "decision": decision,
        "reason": reason,
        "confidence": confidence,
        "ood_score": ood_score,
    }
