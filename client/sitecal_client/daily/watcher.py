"""The loop that follows a site's case list and feature folder."""

import logging
import threading
import traceback
from contextlib import suppress
from datetime import UTC, datetime

from sqlalchemy import update

from sitecal_client.daily.drift import latest_alarm
from sitecal_client.daily.follower import Follower, Outdated
from sitecal_client.daily.recalibration.online import update_if_due
from sitecal_client.daily.store import Store, database_file
from sitecal_client.daily.tables import progress
from sitecal_client.folder import SiteFolder
from sitecal_client.release.manifest import release_names
from sitecal_shared.errors import SitecalError

log = logging.getLogger(__name__)

IDLE_SECONDS = 5.0


def watch(folder: SiteFolder, stop: threading.Event, compute: threading.Lock) -> None:
    """Runs until `stop` is set, whatever goes wrong. Holds `compute` while it uses the model."""
    watcher = Watcher(folder, stop, compute)
    while not stop.is_set():
        watcher.look()
        stop.wait(watcher.pause)


class Watcher:
    """A patient is predicted by the second pass that finds their rows and files the same."""

    def __init__(self, folder: SiteFolder, stop: threading.Event, compute: threading.Lock) -> None:
        self._folder, self._stop, self._compute = folder, stop, compute
        self._store = Store(folder)
        self._follower: Follower | None = None
        self._problem: str | None = ""  # an earlier process may have stored one
        self._alarm: int | None = None
        self.pause = IDLE_SECONDS

    def look(self) -> None:
        """One pass. It raises nothing."""
        try:
            self._pass()
        except Outdated:
            self._follower = None
        except Exception as error:
            self._note(error)

    def _pass(self) -> None:
        settings = self._folder.settings()
        watched = settings.watch
        self.pause = watched.every_seconds if watched else IDLE_SECONDS
        if not watched or not release_names(self._folder):
            if self._problem is not None and database_file(self._folder).exists():
                with self._store.writing() as connection:
                    connection.execute(update(progress).values(problem=None))
            self._follower = self._problem = None
            return
        if not (self._follower and self._follower.serves(settings)):
            self._follower = Follower(self._store, settings, watched, self._compute)
        self._follower.look(self._stop)
        if not self._stop.is_set():
            update_if_due(self._store, self._compute)
        with self._store.writing() as connection:
            connection.execute(
                update(progress).values(last_success=datetime.now(UTC), problem=None)
            )
            alarm = latest_alarm(connection)
        if alarm and self._alarm not in (None, alarm.id):
            log.warning("Drift alarm: every new patient is referred. Run: sitecal site status")
        self._alarm, self._problem = alarm.id if alarm else 0, None

    def _note(self, error: Exception) -> None:
        """The cause may name patients, and logs are often shipped elsewhere."""
        problem = str(error)
        if not isinstance(error, SitecalError | OSError):
            problem = "".join(traceback.format_exception(error))
        if problem != self._problem:
            log.warning(
                "Reading site.toml or new cases failed with %s. For the cause, run: "
                "sitecal site status",
                type(error).__name__,
            )
        self._problem = problem
        with suppress(Exception), self._store.writing() as connection:
            printable = problem.encode(errors="backslashreplace").decode()
            connection.execute(update(progress).values(problem=printable))
