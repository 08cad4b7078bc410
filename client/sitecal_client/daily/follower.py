"""One pass of the watcher: see what has changed, and predict whoever is complete."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import Connection

from sitecal_client.daily.forgotten import Forgotten
from sitecal_client.daily.inbox import Inbox
from sitecal_client.daily.intake import Intake, Ready
from sitecal_client.daily.leftovers import record_leftovers
from sitecal_client.daily.listing import Entry
from sitecal_client.daily.records import (
    Known,
    SlideStates,
    chunks,
    known_cases,
    open_case,
    set_slides,
)
from sitecal_client.daily.scoring import Failed, Scorer, Stopped
from sitecal_client.daily.store import Store
from sitecal_client.daily.tables import Cause
from sitecal_client.folder import SiteSettings, WatchSettings
from sitecal_client.release.manifest import current_name
from sitecal_client.release.release import load_release
from sitecal_client.release.scratch import remove_abandoned_scratch

RETRY_SECONDS = 600
_SETTLING = Cause.INCOMPLETE, "It is new or has just changed, and may still be being written."


class Outdated(Exception):
    """The release changed, or a patient was forgotten. A new follower takes over."""


class Follower:
    """For one set of settings, one release and one list of forgotten patients."""

    def __init__(
        self, store: Store, settings: SiteSettings, watch: WatchSettings, compute: threading.Lock
    ) -> None:
        folder = store.folder
        self._store, self._settings, self._compute = store, settings, compute
        self._forgotten = Forgotten(folder)
        self._release = load_release(folder)
        self._intake = Intake(folder, self._release, audit_share=watch.audit_share)
        self._inbox = Inbox(folder, settings, watch, self._release)
        self._due: set[str] = set()
        self._leftovers_due = False
        self._last_seen: dict[str, dict[str, Any]] = {}
        self._failed: dict[str, dict[str, Any]] = {}
        self._retry_at = 0.0
        remove_abandoned_scratch(folder)

    def serves(self, settings: SiteSettings) -> bool:
        folder = self._store.folder
        return (settings, current_name(folder), Forgotten(folder).hashes) == (
            self._settings,
            self._release.name,
            self._forgotten.hashes,
        )

    def look(self, stop: threading.Event) -> None:
        if (changed := self._inbox.refresh()) is not None:
            self._due |= changed
            self._leftovers_due = True
        if time.monotonic() >= self._retry_at:  # a share or a GPU may have failed, not the slide
            self._due.update(self._failed)
            self._last_seen = self._failed | self._last_seen
            self._failed, self._retry_at = {}, time.monotonic() + RETRY_SECONDS
        ready = self._examine_those_due(stop) if self._due else {}
        if self._leftovers_due:
            with self._writing() as connection:
                record_leftovers(connection, self._inbox, self._forgotten)
            self._leftovers_due = False
        if ready:
            with suppress(Stopped):
                self._predict(ready, stop)

    def _examine_those_due(self, stop: threading.Event) -> dict[str, Ready]:
        entries, ready = self._inbox.listing.entries, {}
        self._due &= entries.keys()
        seen, self._last_seen = self._last_seen, {}
        for patients in chunks([patient for patient in entries if patient in self._due]):
            if stop.is_set():
                return {}
            with self._store.reading() as connection:
                known = known_cases(connection, patients)
            new_states, settled = {}, []
            for patient in patients:
                before = known.get(patient) or Known(None)
                states, inputs = _examine(self._inbox, entries[patient], before)
                if inputs and seen.get(patient) == inputs:
                    ready[patient] = Ready(entries[patient], inputs)
                if inputs:
                    self._last_seen[patient] = inputs
                if patient not in ready and states != before.slides:
                    new_states[patient] = states
                if not any(state and state[0] is Cause.INCOMPLETE for state in states.values()):
                    settled.append(patient)
            if new_states:
                with self._writing() as connection:
                    for patient, states in new_states.items():
                        set_slides(connection, open_case(connection, patient), states)
            self._due.difference_update(settled)
        return ready

    def _predict(self, ready: dict[str, Ready], stop: threading.Event) -> None:
        assert self._inbox.features
        order = sorted(ready, key=lambda patient: self._inbox.completed(ready[patient].entry))
        place = {patient: position for position, patient in enumerate(order)}
        folder, features = self._store.folder, self._inbox.features
        scorer = Scorer(folder, self._settings, self._release, features, self._compute, stop)
        for outcome in scorer.score({patient: ready[patient].entry for patient in order}):
            with self._writing() as connection:
                if isinstance(outcome, Failed):
                    done = [outcome.patient]
                    self._record_failure(connection, outcome, ready[outcome.patient])
                else:
                    done = sorted(outcome.cohort.patients, key=place.__getitem__)
                    self._intake.record(connection, outcome, {name: ready[name] for name in done})
            self._due.difference_update(done)
            if stop.is_set():
                return

    def _record_failure(self, connection: Connection, failed: Failed, tried: Ready) -> None:
        states: dict[str, tuple[Cause, str] | None] = dict.fromkeys(tried.entry.slides)
        states |= {slide: (Cause.FAILED, fault) for slide, fault in failed.faults.items()}
        set_slides(connection, open_case(connection, failed.patient), states)
        self._failed[failed.patient] = tried.inputs

    @contextmanager
    def _writing(self) -> Iterator[Connection]:
        with self._store.writing() as connection:
            # Erasure notes its patient before it takes this lock, so none can slip back in.
            if not self.serves(self._settings):
                raise Outdated
            yield connection


def _examine(inbox: Inbox, entry: Entry, known: Known) -> tuple[SlideStates, dict[str, Any] | None]:
    """The slides' states and, if there is something to predict, what it would be made from."""
    if entry.fault:
        return dict.fromkeys(entry.slides or [""], (Cause.BAD_ROW, entry.fault)), None
    if not entry.slides:
        return {"": (Cause.AWAITED, "The slide table lists no slide of this patient yet.")}, None
    looks = {slide: inbox.look_at(slide) for slide in entry.slides}
    inputs = {"facts": [entry.site, entry.level], "slides": looks}
    earlier = known.inputs["slides"] if known.inputs else {}
    troubles = {slide: look for slide, look in looks.items() if not isinstance(look, str)}
    # Features that were archived after their prediction leave it standing.
    gone = {slide: earlier.get(slide) for slide, why in troubles.items() if why[0] is Cause.AWAITED}
    if known.inputs == {**inputs, "slides": looks | gone}:
        return dict.fromkeys(entry.slides), None
    if troubles:
        return {slide: troubles.get(slide) for slide in entry.slides}, None
    return dict.fromkeys(entry.slides, _SETTLING), inputs
