"""The loop that follows a site's case list and feature folder."""

import logging
import threading

from sitecal_client.folder import SiteFolder

log = logging.getLogger(__name__)

IDLE_SECONDS = 5.0


def watch(folder: SiteFolder, stop: threading.Event, compute: threading.Lock) -> None:
    """Runs until `stop` is set, whatever goes wrong."""
    while not stop.is_set():
        pause = IDLE_SECONDS
        try:
            if settings := folder.settings().watch:
                pause = settings.every_seconds
        except Exception as error:
            log.warning("Watching failed with %s.", type(error).__name__)
        stop.wait(pause)
