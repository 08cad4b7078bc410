"""The audit: who awaits a diagnosis, and what the diagnoses say of the predictions."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, func, select

from sitecal_client.daily.store import Store
from sitecal_client.daily.tables import UNOBTAINABLE, Audit, cases, predicted_cases, predictions
from sitecal_shared.conformal.patients import Reason
from sitecal_shared.metrics.rates import Rate, exact_rate
from sitecal_shared.record import Record


class AwaitingDiagnosis(Record):
    id: int
    patient: str
    arrival: int
    slides: tuple[str, ...]


class AuditFigures(Record):
    """Of the predictions that one release made."""

    release: str
    diagnosed: int
    pending: int
    unobtainable: int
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
    """For each release that predicted an audited patient, in order of arrival."""
    by_release: dict[str, list[Any]] = defaultdict(list)
    made = predictions.c
    with store.reading() as connection:
        for row in connection.execute(
            select(made.release, made.reason, made.labels, made.probabilities, cases.c.diagnosis)
            .select_from(predicted_cases)
            .where(cases.c.audit.in_(list(Audit)))
            .order_by(cases.c.arrival)
        ):
            by_release[row.release].append(row)
    return [_figures(release, rows) for release, rows in by_release.items()]


def _figures(release: str, rows: Sequence[Row[Any]]) -> AuditFigures:
    diagnosed = [row for row in rows if row.diagnosis not in (None, UNOBTAINABLE)]
    passed = [row for row in diagnosed if row.reason != Reason.OUT_OF_DOMAIN]
    covered = [row.diagnosis in row.labels for row in passed if row.reason != Reason.NO_GUARANTEE]
    anyway = [row.diagnosis in row.labels for row in passed if row.reason == Reason.NO_GUARANTEE]
    reports = [(row.labels[0], row.diagnosis) for row in passed if row.reason == Reason.SINGLE]
    reported = Counter(label for label, _ in reports)
    wrong = Counter(label for label, diagnosis in reports if label != diagnosis)
    # All of them count in both bounds, or the bounds would give their decisions away.
    unknown = len(rows) - len(diagnosed)
    pending = sum(row.diagnosis is None for row in rows)
    by_label = {label: exact_rate(wrong[label], reported[label]) for label in sorted(reported)}
    return AuditFigures(
        release=release,
        diagnosed=len(diagnosed),
        pending=pending,
        unobtainable=unknown - pending,
        other_diagnoses=sum(row.diagnosis not in row.probabilities for row in diagnosed),
        coverage=exact_rate(sum(covered), len(covered)),
        unguaranteed_coverage=exact_rate(sum(anyway), len(anyway)),
        reported_error=exact_rate(wrong.total(), len(reports)),
        reported_error_by_label={label: rate for label, rate in by_label.items() if rate},
        lowest_coverage=sum(covered) / (len(covered) + unknown) if unknown else None,
        highest_reported_error=(
            (wrong.total() + unknown) / (len(reports) + unknown) if unknown else None
        ),
    )
