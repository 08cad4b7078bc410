"""Reading cases: a page of them, one in full, or all as a table. None gives an audit away."""

import json
from collections import defaultdict
from datetime import datetime
from typing import Any, Literal, cast

import pandas as pd
from pydantic import Field, TypeAdapter, ValidationError
from sqlalchemy import (
    ColumnElement,
    Connection,
    FromClause,
    Row,
    Select,
    func,
    literal_column,
    or_,
    select,
    tuple_,
)

from sitecal_client.daily.records import decision_of
from sitecal_client.daily.store import Store
from sitecal_client.daily.tables import (
    Audit,
    Cause,
    Decision,
    cases,
    diagnoses,
    predictions,
    slides,
    tallies,
)
from sitecal_shared.errors import SitecalError
from sitecal_shared.record import Record
from sitecal_shared.text import fold

LARGEST_PAGE = 1000
MOST_MATCHES = 1000  # of ids, and of slides' names; a search is sorted afresh for each page
EXPORT_HEADER = b"patient,arrival,decision,reason,set,"

_ORDERS = {"changed": "changed", "patient": "search_key"}
_CURSOR = TypeAdapter(tuple[float | str, int])


class Prediction(Record):
    time: datetime
    release: str
    model: str  # as `Manifest.model`; it outlives a withdrawn release
    slides: tuple[str, ...]
    probabilities: dict[str, float]
    labels: tuple[str, ...]  # the set
    reason: str
    ood_score: float
    epistemic: float
    aleatoric: float
    noise: float  # the patient's own draw, for APS
    level: int  # its row of the release's thresholds

    @property
    def decision(self) -> Decision:
        return decision_of(self.reason)


class Slide(Record):
    name: str  # empty for a row of the case list that gives none
    cause: Cause | None  # why it is unprocessed
    detail: str


class Case(Record):
    id: int  # for addresses and logs, where a patient's id must not appear
    patient: str
    arrival: int | None
    changed: datetime
    decision: Decision
    reason: str  # the prediction's, a `Cause`, or "audit"
    audit: Audit | None
    diagnosis: str | None
    slides: tuple[Slide, ...]
    prediction: Prediction | None  # None while unprocessed or awaiting audit


class Diagnosis(Record):
    time: datetime
    actor: str
    label: str


class CaseHistory(Record):
    case: Case
    predictions: tuple[Prediction, ...]  # newest first; empty while awaiting audit
    diagnoses: tuple[Diagnosis, ...]


class CaseQuery(Record):
    decision: Decision | None = None
    reason: str | None = None
    search: str = Field(default="", max_length=500)  # the start of a patient's id or slide's name
    order: Literal["changed", "patient", "confidence", "ood_score"] = "changed"
    descending: bool = True
    after: str | None = None  # the `next` of the page before
    backwards: bool = False  # then `after` is a page's `previous`, or None for the last page
    limit: int = Field(default=50, ge=1, le=LARGEST_PAGE)


class CasePage(Record):
    cases: tuple[Case, ...]
    previous: str | None
    next: str | None
    total: int | None  # not counted for a search
    cut_short: bool  # the search has over `MOST_MATCHES`, and the rest are on no page


class UnprocessedSlide(Slide):
    id: int
    patient: str | None


def list_cases(store: Store, query: CaseQuery) -> CasePage:
    key: ColumnElement[Any] = literal_column(f"cases.{_ORDERS.get(query.order, query.order)}")
    narrowed = query.model_dump(include={"decision", "reason"}, exclude_none=True)
    matches, source = _matches(query.search), cast(FromClause, cases)
    if matches:
        found_by = or_(*(cases.c.id.in_(ids.limit(MOST_MATCHES)) for ids in matches))
        # The limit keeps SQLite from walking a filter's whole index in search of a few ids.
        source = select(cases).where(found_by).limit(2 * MOST_MATCHES).subquery("cases")
    falling = query.descending != query.backwards
    chosen = select(source.c.id, key).filter_by(**narrowed).limit(query.limit + 1)
    chosen = chosen.order_by(*(c.desc() if falling else c for c in (key, source.c.id)))
    if query.after:
        place, cursor = tuple_(key, source.c.id), _cursor(query.after)
        chosen = chosen.where(place < cursor if falling else place > cursor)
    counted = select(func.coalesce(func.sum(tallies.c.patients), 0)).filter_by(**narrowed)
    with store.reading() as connection:
        rows = connection.execute(chosen).all()
        page, step = rows[: query.limit], -1 if query.backwards else 1
        behind = json.dumps(page[0][::-1]) if page and query.after else None
        ahead = json.dumps(page[-1][::-1]) if len(rows) > len(page) else None
        found = load_cases(connection, cases.c.id.in_([row.id for row in page]))
        return CasePage(
            cases=tuple(found[row.id] for row in page[::step]),
            previous=ahead if query.backwards else behind,
            next=behind if query.backwards else ahead,
            total=None if matches else connection.scalar(counted),
            cut_short=any(connection.scalar(ids.offset(MOST_MATCHES).limit(1)) for ids in matches),
        )


def case_history(store: Store, case: int | str) -> CaseHistory | None:
    """By the case's id, or by the patient's."""
    with store.reading() as connection:
        column = cases.c.id if isinstance(case, int) else cases.c.patient
        if not (found := next(iter(load_cases(connection, column == case).values()), None)):
            return None
        made, given = (
            connection.execute(
                select(table).filter_by(case_id=found.id).order_by(table.c.id.desc())
            ).all()
            for table in (predictions, diagnoses)
        )
    return CaseHistory(
        case=found,
        predictions=() if found.audit is Audit.PENDING else tuple(map(_prediction, made)),
        diagnoses=tuple(Diagnosis(time=r.time, actor=r.actor, label=r.label) for r in given),
    )


def unprocessed_slides(
    store: Store, cause: Cause, *, after: int = 0, limit: int = 50
) -> list[UnprocessedSlide]:
    """`after` is the `id` of the last slide of the page before."""
    with store.reading() as connection:
        rows = connection.execute(
            select(slides.c.id, slides.c.name, slides.c.cause, slides.c.detail, cases.c.patient)
            .outerjoin(cases, cases.c.id == slides.c.case_id)
            .where(slides.c.cause == cause, slides.c.id > after)
            .order_by(slides.c.id)
            .limit(limit)
        )
        return [UnprocessedSlide(**row._mapping) for row in rows]


def cases_table(store: Store, query: CaseQuery | None = None) -> pd.DataFrame:
    """A row for each patient whom the query keeps. If it keeps all, slides of nobody's follow."""
    query = query or CaseQuery()
    narrowed = query.model_dump(include={"decision", "reason"}, exclude_none=True)
    kept = [cases.c[name] == value for name, value in narrowed.items()]
    if matches := _matches(query.search):
        kept.append(or_(*map(cases.c.id.in_, matches)))
    with store.reading() as connection:
        rows = [_exported(case) for case in load_cases(connection, *kept).values()]
        rows += (
            {"decision": Decision.UNPROCESSED, "reason": cause, "slides": name, "detail": detail}
            for name, cause, detail in connection.execute(
                select(slides.c.name, slides.c.cause, slides.c.detail).filter_by(case_id=None)
            )
            if not kept
        )
    table = pd.DataFrame(rows)
    first = ["patient", "arrival", "decision", "reason", "set"]
    last = ["ood_score", "epistemic", "aleatoric", "release", "time", "diagnosis"]
    by_class = [name for name in table if str(name).startswith("p_")]
    table = table.reindex(columns=[*first, *by_class, *last, "slides", "detail"])
    return table.astype({"arrival": "Int64"})


def load_cases(connection: Connection, *conditions: ColumnElement[bool]) -> dict[int, Case]:
    slides_of = defaultdict(list)
    for row in connection.execute(
        select(slides).join(cases, cases.c.id == slides.c.case_id).where(*conditions)
    ):
        slides_of[row.case_id].append(Slide(name=row.name, cause=row.cause, detail=row.detail))
    shown = {
        row.case_id: _prediction(row)
        for row in connection.execute(
            select(predictions)
            .join(cases, cases.c.prediction_id == predictions.c.id)
            .where(*conditions, cases.c.decision.not_in([Decision.AUDIT, Decision.UNPROCESSED]))
        )
    }
    columns = [cases.c[name] for name in Case.model_fields if name in cases.c]
    return {
        row.id: Case(**row._mapping, slides=tuple(slides_of[row.id]), prediction=shown.get(row.id))
        for row in connection.execute(select(*columns).where(*conditions).order_by(cases.c.id))
    }


def _prediction(row: Row[Any]) -> Prediction:
    columns = row._mapping
    return Prediction(**{name: columns[name] for name in Prediction.model_fields})


def _exported(case: Case) -> dict[str, object]:
    row = case.model_dump(include={"patient", "arrival", "decision", "reason", "diagnosis"})
    row["slides"] = "|".join(slide.name for slide in case.slides)
    row["detail"] = " ".join(f"{s.name}: {s.detail}".lstrip(": ") for s in case.slides if s.cause)
    if made := case.prediction:
        row |= made.model_dump(include={"ood_score", "epistemic", "aleatoric", "release"})
        row |= {"set": "|".join(made.labels), "time": made.time.isoformat(timespec="seconds")}
        row |= {f"p_{name}": p for name, p in made.probabilities.items()}
    return row


def _matches(search: str) -> list[Select[Any]]:
    """The ids of the cases found by patient, and of those found by slide. None for no search."""
    if not (start := fold(search)):
        return []
    # As a range, which an index serves and in which no character is a wildcard.
    return [
        select(case_id)
        .where(key.between(start, start + "\U0010ffff"), case_id.is_not(None))
        .order_by(key)
        .correlate(None)
        for case_id, key in (
            (cases.c.id, cases.c.search_key),
            (slides.c.case_id, slides.c.search_key),
        )
    ]


def _cursor(after: str) -> tuple[float | str, int]:
    try:
        return _CURSOR.validate_json(after)
    except ValidationError as error:
        raise SitecalError("That is no page of the list. Start from the first page.") from error
