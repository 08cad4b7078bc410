"""What a daemon that nobody looks at must notice by itself."""

import logging
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from sitecal_client.daemon.metrics import SiteMetrics
from sitecal_client.enrolment.expiry import key_warnings
from sitecal_client.enrolment.probe import probe
from sitecal_client.folder import SiteFolder
from sitecal_shared.errors import SitecalError
from sitecal_shared.storage.atomic import remove_drafts

log = logging.getLogger(__name__)

EVERY_S = 6 * 3600
UNREACHED_S = 60
TLS_NOTICE = timedelta(days=30)


def keep_house(folder: SiteFolder, stop: threading.Event, metrics: SiteMetrics) -> None:
    while not stop.is_set():
        with suppress(OSError, SitecalError):
            remove_drafts(folder.root)
            for warning in key_warnings(folder):
                log.warning("%s", warning)
        next_visit = time.monotonic() + EVERY_S
        while not (_note_expiry(folder, metrics) or stop.wait(UNREACHED_S)):
            if time.monotonic() > next_visit:
                break
        stop.wait(next_visit - time.monotonic())


def _note_expiry(folder: SiteFolder, metrics: SiteMetrics) -> bool:
    try:
        expires = probe(folder).tls_expires
    except (OSError, SitecalError):
        return False  # the connection's own log says why
    metrics.tls_expiry.set(expires.timestamp())
    if expires - datetime.now(UTC) < TLS_NOTICE:
        log.warning("The coordinator's TLS certificate expires on %s. Tell them.", expires.date())
    return True
