import pytest
from sqlalchemy import event, inspect

from sitecal_client.daily.cases import CaseQuery, list_cases
from sitecal_client.daily.tables import metadata
from sitecal_shared.errors import SitecalError

ORDERS = ("changed", "patient", "confidence", "ood_score")
FILTERS = ({}, {"decision": "report"}, {"reason": "single"})


def every_page(store, **query):
    page = list_cases(store, CaseQuery(**query, limit=7))
    found = list(page.cases)
    while page.next:
        page = list_cases(store, CaseQuery(**query, limit=7, after=page.next))
        found += page.cases
    assert page.total in (None, len(found))
    return found


def test_pages_hold_each_case_once_in_order(ward):
    ward.set(watch__audit_share=0.3)
    ward.rows.append(("Waiting", "absent"))
    ward.arrive(40)
    keys = {
        "changed": lambda case: case.changed,
        "patient": lambda case: case.patient.lower(),
        "confidence": lambda c: max(c.prediction.probabilities.values()) if c.prediction else -1,
        "ood_score": lambda case: case.prediction.ood_score if case.prediction else -1,
    }
    everyone = [ward.case(patient) for patient, _ in ward.rows]
    for narrowed in (*FILTERS, {"decision": "audit"}):
        chosen = [c for c in everyone if all(getattr(c, k) == v for k, v in narrowed.items())]
        assert chosen
        for order in ORDERS:
            expected = sorted(chosen, key=lambda case: (keys[order](case), case.id))
            assert every_page(ward.store, **narrowed, order=order, descending=False) == expected
            assert every_page(ward.store, **narrowed, order=order) == expected[::-1]

    def search(text):
        return len(every_page(ward.store, search=text))

    assert [search(text) for text in ("NEW-001", "slide-of-new-003", "w", "%", "' OR 1")] == [
        *(10, 10, 1, 0, 0)
    ]
    with pytest.raises(SitecalError, match="no page"):
        list_cases(ward.store, CaseQuery(after="[1"))


def test_no_page_sorts_or_scans_the_cases(ward):
    ward.arrive(20)
    asked = []
    with ward.store.reading() as connection:
        event.listen(connection.engine, "before_cursor_execute", lambda *a: asked.append(a[2:4]))
    for narrowed in FILTERS:
        for order in ORDERS:
            every_page(ward.store, **narrowed, order=order)
    queries = [query for query in asked if query[0].startswith("SELECT")]
    assert len(queries) > 50
    with ward.store.reading() as connection:
        for statement, values in queries:
            for *_, step in connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}", values):
                assert "TEMP B-TREE" not in step, statement
                assert step.startswith(("SEARCH", "SCAN tallies")) or "LIMIT" in statement


def test_the_tables_are_those_that_the_migrations_make(ward):
    with ward.store.reading() as connection:
        for name, table in metadata.tables.items():
            made = {column["name"] for column in inspect(connection).get_columns(name)}
            assert made == set(table.c.keys())
