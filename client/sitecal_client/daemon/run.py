"""The site's daemon: it takes part in studies and predicts arriving patients."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from sitecal_client.daemon.connection import serve
from sitecal_client.daemon.housekeeping import keep_house
from sitecal_client.daemon.metrics import SiteMetrics
from sitecal_client.daily.watcher import watch
from sitecal_client.folder import SiteFolder
from sitecal_client.site import Answered, Site
from sitecal_client.worklist.app import create_worklist
from sitecal_shared.errors import SitecalError
from sitecal_shared.monitoring.serve import monitored
from sitecal_shared.protocol.faults import EXPLANATIONS, Fault
from sitecal_shared.storage.locks import only_instance
from sitecal_shared.web.serving import serving

log = logging.getLogger(__name__)

RETRY_S = 15
LAST_WORDS_S = 10


def run_site(folder: SiteFolder, stop: threading.Event) -> None:
    """Daily predictions go on whatever happens to the coordinator."""
    settings, metrics = folder.settings(), SiteMetrics(folder)
    compute = threading.Lock()  # one job at a time on the GPU

    def observe(answered: Answered) -> None:
        metrics.count(answered)
        _log(answered, folder)

    with ExitStack() as stack:
        stack.enter_context(only_instance(folder.root, "sitecal site run"))
        site = Site(folder, observe=observe)
        helpers = [
            stack.enter_context(_beside(work, stop))
            for work in (
                partial(watch, folder, stop, compute),
                partial(keep_house, folder, stop, metrics),
            )
        ]

        def healthy() -> bool:
            return all(helper.is_alive() for helper in helpers)

        stack.enter_context(monitored(settings.monitoring, metrics.registry, healthy))
        if settings.web.enabled:
            url = stack.enter_context(serving(create_worklist(folder), settings.web, folder.root))
            log.info("The worklist is at %s", url, extra={"url": url})
        log.info("Site %s is running.", settings.name)
        _take_part(folder, site, stop, compute, metrics)


def _take_part(
    folder: SiteFolder,
    site: Site,
    stop: threading.Event,
    compute: threading.Lock,
    metrics: SiteMetrics,
) -> None:
    def handle(request: bytes) -> bytes:
        with compute:
            return site.handle(request)

    complaint = None

    def on_contact(reached: bool) -> None:
        nonlocal complaint
        metrics.connected.set(reached)
        complaint = None if reached else complaint

    # A wrong clock is set right, and a key or an address renewed, without a restart.
    while not stop.is_set():
        coordinator = None
        try:
            coordinator = folder.settings().coordinator
            if coordinator is None:
                raise SitecalError(
                    "This site is enrolled with no coordinator, so it joins no study."
                )
            serve(
                handle,
                address=coordinator.address,
                ca_certificate=folder.ca_certificate,
                node_key=folder.node_key,
                request_limit=site.request_limit,
                stop=stop,
                on_contact=on_contact,
            )
        except SitecalError as error:
            metrics.connected.set(0)
            if coordinator and not stop.wait(1) and _has_left(folder):
                continue  # its key went with it, which is no fault
            if complaint != (complaint := str(error)):
                log.error("%s", complaint)
            stop.wait(RETRY_S)


def _has_left(folder: SiteFolder) -> bool:
    with suppress(SitecalError):
        return folder.settings().coordinator is None
    return False


def _log(answered: Answered, folder: SiteFolder) -> None:
    facts = {"step": answered.step, "seconds": round(answered.seconds, 3)}
    if answered.fault is None:
        level = logging.DEBUG if answered.step in ("offer", "drift") else logging.INFO
        log.log(level, "Answered '%s'.", answered.step, extra=facts)
    else:
        # The detail may name patients, and logs are often shipped elsewhere.
        log.log(
            logging.INFO if answered.fault is Fault.RESTARTED else logging.ERROR,
            "Told the coordinator that this site %s. The details are in %s.",
            EXPLANATIONS[answered.fault],
            folder.last_error,
            extra={**facts, "fault": answered.fault},
        )


@contextmanager
def _beside(work: Callable[[], None], stop: threading.Event) -> Iterator[threading.Thread]:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    try:
        yield thread
    finally:
        stop.set()
        thread.join(LAST_WORDS_S)
