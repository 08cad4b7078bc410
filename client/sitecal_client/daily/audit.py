"""The audit: who awaits a diagnosis, and what the diagnoses say of the predictions."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import Connection, Row, func, select

from sitecal_client.daily.store import Store
from sitecal_client.daily.tables import (
    UNOBTAINABLE,
    Audit,
    cases,
    diagnoses,
    predicted_cases,
    predictions,
)
from sitecal_shared.conformal.patients import Reason
from sitecal_shared.metrics.rates import Rate, exact_rate
from sitecal_shared.record import Record


class AwaitingDiagnosis(Record):
    id: int
    patient: str
    arrival: int
    slides: tuple[str, ...]


class AuditFigures(Record):
    """Of the predictions that one release made, with its online updates."""

    release: str
    diagnosed: int
    pending: int
    unobtainable: int
    changed: int  # diagnoses replaced once the prediction was shown, and so no longer blind
    other_diagnoses: int  # outside the study's classes; each one that passed the gate is a miss
    coverage: Rate | None  # of those who passed the gate, under a guarantee
    unguaranteed_coverage: Rate | None  # of those who passed it without one
    reported_error: Rate | None
    reported_error_by_label: dict[str, Rate]
    # If every audit without a diagnosis had gone against the model. None where there is none.
    lowest_coverage: float | None
    highest_reported_error: float | None


def audit_queue(store: Store, *, after: int = 0, limit: int | None = 50) -> list[AwaitingDiagnosis]:
    """Oldest first. `after` is the `arrival` of the last patient of the page before."""
    with store.reading() as connection:
        rows = connection.execute(
            select(cases.c.id, cases.c.patient, cases.c.arrival, predictions.c.slides)
            .select_from(predicted_cases)
            .where(cases.c.audit == Audit.PENDING, cases.c.arrival > after)
            .order_by(cases.c.arrival)
            .limit(limit)
        )
        return [AwaitingDiagnosis(**row._mapping) for row in rows]


def audits_pending(connection: Connection) -> int:
    pending = select(func.count()).where(cases.c.audit == Audit.PENDING)
    return connection.execute(pending).scalar_one()


def audit_figures(store: Store) -> list[AuditFigures]:
    """For each series of releases that predicted an audited patient, in order of arrival."""
    by_release: dict[str, list[Any]] = defaultdict(list)
    made = predictions.c
    changed = select(diagnoses.c.case_id).group_by(diagnoses.c.case_id).having(func.count() > 1)
    groups = (
        select(cases.c.diagnosis, func.count().label("patients"), made.id)
        .add_columns(func.min(cases.c.arrival).label("first"))
        .add_columns(func.count().filter(cases.c.id.in_(changed)).label("changed"))
        .select_from(predicted_cases)
        .where(cases.c.audit.in_(list(Audit)))
        .group_by(cases.c.diagnosis, made.labels, made.reason, made.series)
        .subquery()
    )
    with store.reading() as connection:
        # Patients who are alike are counted together, and one's prediction stands for them all.
        for row in connection.execute(
            select(groups, made.series, made.reason, made.labels, made.probabilities)
            .join_from(groups, predictions, made.id == groups.c.id)
            .order_by(groups.c.first)
        ):
            by_release[row.series].append(row)
    return [_figures(release, rows) for release, rows in by_release.items()]


def _patients(rows: Iterable[Row[Any]]) -> int:
    return sum(row.patients for row in rows)


def _figures(release: str, rows: Sequence[Row[Any]]) -> AuditFigures:
    diagnosed = [row for row in rows if row.diagnosis not in (None, UNOBTAINABLE)]
    covered, anyway = Counter[bool](), Counter[bool]()
    reported, wrong = Counter[str](), Counter[str]()
    for row in diagnosed:
        held = row.diagnosis in row.labels
        if row.reason != Reason.OUT_OF_DOMAIN:
            (anyway if row.reason == Reason.NO_GUARANTEE else covered)[held] += row.patients
        if row.reason == Reason.SINGLE:
            reported[row.labels[0]] += row.patients
            wrong[row.labels[0]] += 0 if held else row.patients
    # All of them count in both bounds, or the bounds would give their decisions away.
    unknown = _patients(rows) - _patients(diagnosed)
    pending = _patients(row for row in rows if row.diagnosis is None)
    by_label = {label: exact_rate(wrong[label], reported[label]) for label in sorted(reported)}
    return AuditFigures(
        release=release,
        diagnosed=_patients(diagnosed),
        pending=pending,
        unobtainable=unknown - pending,
        changed=sum(row.changed for row in rows),
        other_diagnoses=_patients(r for r in diagnosed if r.diagnosis not in r.probabilities),
        coverage=exact_rate(covered[True], covered.total()),
        unguaranteed_coverage=exact_rate(anyway[True], anyway.total()),
        reported_error=exact_rate(wrong.total(), reported.total()),
        reported_error_by_label={label: rate for label, rate in by_label.items() if rate},
        lowest_coverage=covered[True] / (covered.total() + unknown) if unknown else None,
        highest_reported_error=(
            (wrong.total() + unknown) / (reported.total() + unknown) if unknown else None
        ),
    )
