"""Notes that anyone may read and a pathologist may add to."""

import math
from datetime import UTC, datetime
from typing import Literal

import pandas as pd
from pydantic import Field
from starlette.responses import Response

from sitecal_shared.errors import SitecalError
from sitecal_shared.record import Record
from sitecal_shared.results import Results
from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.access.store import Access
from sitecal_shared.web.app import create_app
from sitecal_shared.web.downloads import csv_attachment
from sitecal_shared.web.paging import PageNumber, Paging
from sitecal_shared.web.rendering import Tab
from sitecal_shared.web.visit import Done, NotFound, Visit
from tests.shared.metrics.cohorts import make_study
from tests.shared.report.studies import make_results

Tone = Literal["good", "busy", "warn", "bad", "idle"]


class NewNote(Record):
    text: str = Field(max_length=300)
    tone: Tone = "idle"
    tags: tuple[str, ...] = ()
    file: str = ""


class Note(NewNote):
    number: int
    written: datetime = Field(default_factory=lambda: datetime.now(UTC))
    threshold: float = math.inf


class Notes(Record):
    notes: tuple[Note, ...]
    paging: Paging
    sort: str
    descending: bool
    live: bool


class Toy:
    def __init__(self, folder, name="St Elsewhere’s"):
        self.notes, self.skipped_s, self.live = {}, 0, True
        access = Access(folder, lambda: datetime.now(UTC).timestamp() + self.skipped_s)
        tabs = [Tab("Notes", "/", also=("/notes",)), Tab("Results", "/results")]
        self.web = create_app(
            "site", folder, name=name, templates=__package__, tabs=tabs, access=access
        )
        self._add_routes(self.web)

    def add(self, text, **more):
        number = max(self.notes, default=0) + 1
        self.notes[number] = Note(number=number, text=text, **more)

    def _add_routes(self, web):
        @web.page("/", "notes.html", role=AccountRole.VIEWER)
        def notes(
            tone: Tone | None = None,
            sort: Literal["number", "text"] = "number",
            descending: bool = False,
            page: PageNumber = 1,
        ) -> Notes:
            """The notes, a page at a time."""
            found = [note for note in list(self.notes.values()) if tone in (None, note.tone)]
            found.sort(key=lambda note: getattr(note, sort), reverse=descending)
            paging = Paging.of(page, total=len(found), size=6)
            shown = found[paging.offset :][: paging.size]
            return Notes(
                notes=shown, paging=paging, sort=sort, descending=descending, live=self.live
            )

        @web.change("/notes", role=AccountRole.PATHOLOGIST)
        def add_note(visit: Visit, form: NewNote) -> Done:
            if any(note.text == form.text for note in self.notes.values()):
                raise SitecalError(f"There is already a note {form.text!r}. Write another.")
            self.add(**form.model_dump())
            visit.log("added a note", form.text)
            return Done(message=f"Added {form.text}.", location="/")

        @web.change("/notes/{number}/remove", role=AccountRole.ADMINISTRATOR)
        def remove_note(number: int) -> Done:
            if not self.notes.pop(number, None):
                raise NotFound("There is no such note. Check the list.")
            return Done(message="Removed.", location="/")

        @web.download("/notes.csv", role=AccountRole.VIEWER)
        def export() -> Response:
            table = pd.DataFrame({"text": [note.text for note in self.notes.values()]})
            return csv_attachment(table, 'Zoë\r\n"notes".csv')

        @web.page("/results", "results.html", role=AccountRole.VIEWER)
        def results() -> Results:
            return make_results(make_study(), {"North": 300, "South": 60})

        @web.download("/broken", role=AccountRole.VIEWER)
        def broken() -> Response:
            raise KeyError(f"patient {1000 + 234}")
