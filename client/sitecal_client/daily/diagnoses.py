"""Recording diagnoses. Only those of an audit, or of an unbroken run of patients, are taken."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Row, insert, select, update

from sitecal_client.cases.columns import USUAL_NAMES, Columns, find_column
from sitecal_client.cases.fields import no_column, tidy_fields
from sitecal_client.cases.patients import loosely
from sitecal_client.cases.reading import GivenTable, open_table
from sitecal_client.cases.words import word_key
from sitecal_client.daily.records import change_case, find_case
from sitecal_client.daily.store import Store
from sitecal_client.daily.tables import OTHER, UNOBTAINABLE, Audit, cases, diagnoses
from sitecal_client.release.manifest import load_manifest
from sitecal_shared.errors import SitecalError, listing
from sitecal_shared.record import Record

# Any one patient is a run, so shorter ones would let a site pick whom it counts.
FEWEST_IN_A_RUN = 10


class Recorded(Record):
    new: int
    unchanged: int
    not_audited: tuple[str, ...]  # watched patients outside the audit, who were left out
    unknown: tuple[str, ...]  # patients who never arrived here, likewise


def record_diagnosis(
    store: Store, patient: str, diagnosis: str, *, actor: str, correcting: bool = False
) -> Recorded:
    if not word_key(diagnosis):
        raise SitecalError(f"Give a diagnosis or, if there will be none, {UNOBTAINABLE!r}.")
    return record_diagnoses(store, {patient: diagnosis}, actor=actor, correcting=correcting)


def record_diagnoses(
    store: Store,
    given: Mapping[str, str],
    *,
    actor: str,
    consecutive: bool = False,
    correcting: bool = False,
) -> Recorded:
    """All or none. `consecutive` takes patients outside the audit too, if they leave no gap."""
    if not actor.strip():
        raise SitecalError("Say who gives the diagnosis.")
    words = {word_key(own): meant for own, meant in store.folder.settings().words.items()}
    extra = (*load_manifest(store.folder).study.out_of_domain, OTHER, UNOBTAINABLE)
    with store.writing() as connection:
        found = {patient: find_case(connection, patient) for patient in given}
        arrived = {patient: case for patient, case in found.items() if case and case.arrival}
        _refuse_lookalikes(connection, given.keys() - arrived.keys())
        taken = {patient: case for patient, case in arrived.items() if consecutive or case.audit}
        if not arrived:
            raise SitecalError(
                f"The watched list has not brought {listing(given, 3)}, and only patients who were "
                "predicted from it take a diagnosis. Name their list and features under [watch] "
                "in site.toml, and let `sitecal site run` predict them."
            )
        if not taken:
            raise SitecalError(
                f"No audit asks for {listing(given, 3)}. Chosen patients would bias it, so their "
                "diagnoses are not taken. To see who is asked for, run: sitecal site audit"
            )
        if consecutive:
            _mark_run(connection, [case.arrival for case in taken.values()])
        new = 0
        for patient, case in taken.items():
            label = _label(patient, given[patient], (*case.probabilities, *extra), words)
            new += _record(connection, case, label, actor, correcting)
    return Recorded(
        new=new,
        unchanged=len(taken) - new,
        not_audited=tuple(patient for patient in arrived if patient not in taken),
        unknown=tuple(patient for patient in given if patient not in arrived),
    )


def read_diagnoses(source: GivenTable, columns: Columns) -> dict[str, str]:
    """By patient. A blank diagnosis is one that is still to come."""
    names = {
        "patient": [*filter(None, [columns.patient]), *USUAL_NAMES["patient"]],
        "diagnosis": [*filter(None, [columns.label]), "diagnosis", *USUAL_NAMES["label"]],
    }
    table = open_table(source, [*names["patient"], *names["diagnosis"]], "The diagnosis table")
    positions = {}
    for what, spellings in names.items():
        if (position := find_column(table.header, spellings, table.name)) is None:
            raise no_column([table], f"{what} column", f"Call it {what!r}.")
        positions[what] = position
    rows = table.text(positions)
    rows = rows.loc[[bool(word_key(word)) for word in rows["diagnosis"]]]
    if rows.empty:
        raise SitecalError(f"{table.name} has no diagnosis filled in. Fill in at least one.")
    given: dict[str, str] = {}
    for number, patient, word in tidy_fields(rows, table.name).itertuples():
        if word_key(first := given.setdefault(patient, word)) != word_key(word):
            raise SitecalError(
                f"{table.name}, row {number}: patient {patient!r} has the diagnoses {first!r} and "
                f"{word!r}. Keep one."
            )
    return given


def _refuse_lookalikes(connection: Connection, unknown: Collection[str]) -> None:
    """Opening the audit's list in a spreadsheet, and saving it, turns 007 into 7."""
    strangers = {loosely(patient): patient for patient in unknown}
    awaited = select(cases.c.patient).where(cases.c.audit == Audit.PENDING)
    for patient in connection.scalars(awaited).all() if strangers else ():
        if given := strangers.get(loosely(patient)):
            raise SitecalError(
                f"No patient {given!r} arrived here, but the audit asks for {patient!r}. Write "
                "each id as the audit does; in a spreadsheet, import that column as text. "
                "Nothing was recorded."
            )


def _label(patient: str, word: str, labels: tuple[str, ...], words: Mapping[str, str]) -> str:
    by_key = {word_key(label): label for label in reversed(labels)}
    key = word_key(word)
    if label := by_key.get(word_key(words.get(key, ""))) or by_key.get(key):
        return label
    raise SitecalError(
        f"Patient {patient!r} has the diagnosis {word!r}, which the study does not know. Write one "
        f"of {listing(labels[:-2], 30)}; {OTHER!r} for any other; or {UNOBTAINABLE!r} if there "
        "will be none. Nothing was recorded."
    )


def _record(
    connection: Connection,
    case: Row[Any],
    label: str,
    actor: str,
    correcting: bool,
) -> bool:
    """Whether it is news."""
    if case.diagnosis not in (None, UNOBTAINABLE, label) and not correcting:
        raise SitecalError(
            f"Patient {case.patient!r} already has the diagnosis {case.diagnosis!r}. To replace it "
            f"with {label!r}, give it as a correction (--correct, or 'correcting' in the API). "
            "Nothing was recorded."
        )
    change_case(connection, case, audit=Audit.ANSWERED, diagnosis=label)
    if case.diagnosis == label:
        return False
    entry = {"case_id": case.id, "time": datetime.now(UTC), "actor": actor, "label": label}
    connection.execute(insert(diagnoses), entry)
    return True


def _mark_run(connection: Connection, arrivals: list[int]) -> None:
    first, last, given = min(arrivals), max(arrivals), set(arrivals)
    between = connection.execute(
        select(cases.c.patient, cases.c.arrival, cases.c.diagnosis)
        .where(cases.c.arrival.between(first, last))
        .order_by(cases.c.arrival)
    ).all()
    if gaps := [row.patient for row in between if row.arrival not in given and not row.diagnosis]:
        raise SitecalError(
            f"These patients are not consecutive: {listing(gaps)} arrived between them. Add their "
            f"diagnoses, or {UNOBTAINABLE!r}. Nothing was recorded."
        )
    before = select(cases.c.consecutive).where(cases.c.arrival < first)
    goes_on = connection.scalar(before.order_by(cases.c.arrival.desc()).limit(1))
    if len(between) < FEWEST_IN_A_RUN and not goes_on:
        raise SitecalError(
            f"A new run of consecutive patients needs at least {FEWEST_IN_A_RUN}, and this has "
            f"{len(between)}. Add those who arrived next. Nothing was recorded."
        )
    connection.execute(
        update(cases).where(cases.c.arrival.between(first, last)).values(consecutive=True)
    )
