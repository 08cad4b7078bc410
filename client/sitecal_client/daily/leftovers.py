"""What belongs to no listed patient: unlisted files, stray rows, and patients who left the list."""

from sqlalchemy import Connection, delete, select, update

from sitecal_client.bags.names import file_key
from sitecal_client.daily.forgotten import Forgotten
from sitecal_client.daily.inbox import Inbox
from sitecal_client.daily.records import add_slides, change_case, chunks, open_case
from sitecal_client.daily.tables import Cause, cases, slides

_UNLISTED = "The case list does not name it. Add its row, or move the file away."
_REASSIGNED = "The case list now gives this slide to another patient."


def record_leftovers(connection: Connection, inbox: Inbox, forgotten: Forgotten) -> None:
    departed = _settle_departed(connection, inbox)
    strays = inbox.listing.strays
    accounted_for = departed | {file_key(slide) for slide, _ in strays}
    wanted = {(slide, Cause.BAD_ROW, fault) for slide, fault in strays} | {
        # A file's name need not be valid text.
        (name.encode(errors="backslashreplace").decode(), Cause.UNLISTED, _UNLISTED)
        for name in inbox.unlisted()
        if file_key(name) not in accounted_for and not forgotten.has_slide(name)
    }
    for row in connection.execute(select(slides).where(slides.c.case_id.is_(None))).all():
        if (stored := (row.name, Cause(row.cause), row.detail)) in wanted:
            wanted.remove(stored)
        else:
            connection.execute(delete(slides).where(slides.c.id == row.id))
    add_slides(connection, None, sorted(wanted))


def _settle_departed(connection: Connection, inbox: Inbox) -> set[str]:
    """A prediction outlives its rows, so the list may roll. Returns the keys of such slides."""
    entries = inbox.listing.entries
    listed = {slide for entry in entries.values() for slide in entry.slides}
    keys, never_predicted = set(), []
    for patient, prediction, slide_id, slide, cause in connection.execute(
        select(
            cases.c.patient, cases.c.prediction_id, slides.c.id, slides.c.name, slides.c.cause
        ).join(slides, slides.c.case_id == cases.c.id)
    ).all():
        if patient in entries:
            continue
        if prediction is None:
            never_predicted.append(patient)
            continue
        keys.add(file_key(slide))
        if slide in listed and cause is None:  # as when a mistyped patient id is corrected
            connection.execute(
                update(slides)
                .where(slides.c.id == slide_id)
                .values(cause=Cause.BAD_ROW, detail=_REASSIGNED)
            )
            change_case(connection, open_case(connection, patient), hold=Cause.BAD_ROW)
    for patients in chunks(never_predicted):
        connection.execute(delete(cases).where(cases.c.patient.in_(patients)))
    return keys
