"""Audited cases that the model got wrong. They are read at the site, and never leave it."""

from sqlalchemy import func, select

from sitecal_client.daily.cases import Case, load_cases
from sitecal_client.daily.store import Store
from sitecal_client.daily.tables import (
    UNOBTAINABLE,
    Audit,
    Decision,
    cases,
    predicted_cases,
    predictions,
)
from sitecal_shared.conformal.patients import Reason


def failure_ids(store: Store) -> list[int]:
    """Those whose likeliest label was not the diagnosis, most confident first.

    Those that failed the domain check come last, since they were given no label.
    """
    labels = func.json_each(predictions.c.probabilities).table_valued("key", "value")
    likeliest = select(labels.c.key).order_by(labels.c.value.desc()).limit(1).scalar_subquery()
    wrong = (
        select(cases.c.id)
        .select_from(predicted_cases)
        .where(cases.c.audit == Audit.ANSWERED, cases.c.diagnosis != UNOBTAINABLE)
        .where(cases.c.decision.not_in([Decision.AUDIT, Decision.UNPROCESSED]))
        .where(cases.c.diagnosis != likeliest)
        .order_by(cases.c.reason == Reason.OUT_OF_DOMAIN, cases.c.confidence.desc(), cases.c.id)
    )
    with store.reading() as connection:
        return list(connection.scalars(wrong))


def predicted(store: Store, ids: list[int]) -> tuple[Case, ...]:
    """In this order, less any that was forgotten or held up meanwhile."""
    with store.reading() as connection:
        found = load_cases(connection, cases.c.id.in_(ids))
    return tuple(found[own] for own in ids if own in found and found[own].prediction)
