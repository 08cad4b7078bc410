"""The coordinator's service: its public port, its queue, its dashboard and its monitoring."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from sitecal_server.dashboard.app import create_dashboard
from sitecal_server.enrolment.expiry import expiry_warnings
from sitecal_server.enrolment.port import open_public_port
from sitecal_server.folder import CoordinatorFolder
from sitecal_server.service.context import Context, Stopping
from sitecal_server.service.coordinator import Coordinator, open_coordinator
from sitecal_server.service.metrics import metrics_registry
from sitecal_server.service.pace import Pace
from sitecal_server.service.presence import Presence
from sitecal_server.service.scheduler import Scheduler
from sitecal_shared.errors import SitecalError
from sitecal_shared.monitoring.serve import Listening, monitored
from sitecal_shared.storage.locks import only_instance
from sitecal_shared.web.serving import serving

log = logging.getLogger(__name__)

DAY_S = 86_400
USUAL_PACE = Pace()


@dataclass(frozen=True)
class Service:
    coordinator: Coordinator
    address: str  # host:port of the public port
    monitoring: Listening
    healthy: Callable[[], bool]
    dashboard: str | None  # its URL


@contextmanager
def running_service(folder: CoordinatorFolder, pace: Pace = USUAL_PACE) -> Iterator[Service]:
    """It works in other threads. Leaving the block stops it, and its study resumes next time."""
    settings = folder.settings()
    with ExitStack() as stack:
        stack.enter_context(only_instance(folder.root, "sitecal coordinator run"))
        coordinator = stack.enter_context(open_coordinator(folder))
        superlink = stack.enter_context(open_public_port(folder))
        context = Context(coordinator, superlink, pace)
        failing: set[str] = set()

        def healthy() -> bool:
            return not (failing or context.unable_to_save.is_set())

        def warn_of_expiry() -> None:
            for warning in expiry_warnings(folder):
                log.warning("%s", warning)

        registry = metrics_registry(coordinator, superlink, context.counters)
        listening = stack.enter_context(monitored(settings.monitoring, registry, healthy))
        url = None
        if settings.web.enabled:
            dashboard = create_dashboard(coordinator)
            url = stack.enter_context(serving(dashboard, settings.web, folder.root))
            log.info("The dashboard is at %s", url, extra={"url": url})
        log.info("The coordinator is running.", extra={"address": superlink.address})
        stack.callback(log.info, "The coordinator has stopped.")
        for name, work, every_s in (
            ("presence", Presence(context).write_if_due, pace.look_s),
            ("expiry", warn_of_expiry, DAY_S),
            ("queue", Scheduler(context).take_a_turn, pace.look_s),
        ):
            thread = threading.Thread(
                target=_repeat, args=(name, work, every_s, context, failing), name=name, daemon=True
            )
            thread.start()
            stack.callback(thread.join)
            stack.callback(context.stop.set)
        yield Service(coordinator, superlink.address, listening, healthy, url)


def _repeat(
    name: str, work: Callable[[], None], every_s: float, context: Context, failing: set[str]
) -> None:
    """Whatever goes wrong, a full disk above all, is logged once and tried again."""
    complaint = None
    while not context.stop.is_set():
        failing.discard(name)  # a turn that goes well can last as long as a study
        try:
            work()
        except Stopping:
            return
        except Exception as error:
            if complaint != (complaint := str(error)):
                log.error("%s", error, exc_info=not isinstance(error, SitecalError))
            failing.add(name)
            context.stop.wait(context.pace.disk_s)
        else:
            complaint = None
            context.stop.wait(every_s)
