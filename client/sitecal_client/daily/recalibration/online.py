"""Online mode: between the watcher's passes, adapt, freeze and calibrate again."""

import threading
from contextlib import suppress

from filelock import Timeout
from sqlalchemy import select

from sitecal_client.daily.drift import suspending_alarm
from sitecal_client.daily.recalibration.pruning import remove_old_updates
from sitecal_client.daily.recalibration.recalibrate import note_try, update_online
from sitecal_client.daily.store import Store
from sitecal_client.daily.tables import progress
from sitecal_client.release.manifest import load_manifest
from sitecal_shared.errors import SitecalError

_UNFINISHED = "It is under way, or was cut short. The next batch tries again."


def update_if_due(store: Store, compute: threading.Lock) -> None:
    """Whatever happens, a calibrated release is current: the new one takes over in one step."""
    if not _is_due(store):
        return
    # Never waits for the site's lock: a study's step may hold it and be waiting for `compute`.
    with suppress(Timeout), compute, store.folder.lock().acquire(timeout=0):
        if not _is_due(store):
            return
        # Noted first, so that an update which kills the process cannot stop prediction.
        note_try(store, last_update=_UNFINISHED, updated_at=progress.c.arrivals)
        try:
            outcome = update_online(store)
        except SitecalError as error:
            outcome = f"It changed nothing. {error}"
        finally:
            remove_old_updates(store.folder)
        note_try(store, last_update=outcome)


def _is_due(store: Store) -> bool:
    """Not under an alarm: whoever arrives then may be needed to calibrate."""
    manifest = load_manifest(store.folder)
    settings = manifest.study.adaptation
    if settings.mode != "online":
        return False
    with store.reading() as connection:
        waiting = connection.execute(select(progress.c.arrivals - progress.c.updated_at)).one()[0]
        return waiting >= settings.batch and not suspending_alarm(connection, manifest)
