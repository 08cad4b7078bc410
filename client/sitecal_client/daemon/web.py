"""The worklist within the daemon. A full disk delays it, and stops nothing else."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sitecal_client.folder import SiteFolder
from sitecal_client.worklist.app import create_worklist
from sitecal_shared.errors import SitecalError
from sitecal_shared.web.routes import WebApp
from sitecal_shared.web.serving import serving
from sitecal_shared.web.settings import WebSettings

log = logging.getLogger(__name__)

RETRY_S = 5


def worklist_if_possible(folder: SiteFolder) -> WebApp | None:
    try:
        return create_worklist(folder)
    except (SitecalError, OSError) as error:
        log.error("The worklist waits until its database opens. %s", error)
        return None


@contextmanager
def served(app: WebApp, folder: SiteFolder, settings: WebSettings) -> Iterator[None]:
    with serving(app, settings, folder.root) as url:
        log.info("The worklist is at %s", url, extra={"url": url})
        yield


def serve_later(folder: SiteFolder, settings: WebSettings, stop: threading.Event) -> None:
    app = None
    while app is None:
        if stop.wait(RETRY_S):
            return
        with suppress(SitecalError, OSError):
            app = create_worklist(folder)
    with served(app, folder, settings):
        stop.wait()
