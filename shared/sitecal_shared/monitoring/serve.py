"""A daemon's two optional listeners: Prometheus metrics and the gRPC health service."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, start_http_server

from sitecal_shared.errors import SitecalError
from sitecal_shared.monitoring.health import serving_health
from sitecal_shared.monitoring.settings import VARIABLES, MonitoringSettings, host_and_port

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listening:
    """Each listener's host:port, with the port that was picked if 0 was asked for."""

    metrics: str | None
    health: str | None


@contextmanager
def monitored(
    settings: MonitoringSettings, registry: CollectorRegistry, healthy: Callable[[], bool]
) -> Iterator[Listening]:
    """`healthy` and the registry's collectors are called from other threads."""
    settings = settings.with_environment()
    with ExitStack() as stack:

        def listen(
            key: str, address: str | None, start: Callable[[str], AbstractContextManager[int]]
        ) -> str | None:
            if address is None:
                return None
            try:
                port = stack.enter_context(start(address))
            except OSError as error:
                raise SitecalError(
                    f"Cannot serve {key} on {address}: {error.strerror or error}. Stop whatever "
                    f"uses that port, or choose another with monitoring.{key} or {VARIABLES[key]}."
                ) from error
            bound = f"{address.rpartition(':')[0]}:{port}"
            log.info("Serving %s", key, extra={"address": bound})
            return bound

        yield Listening(
            metrics=listen("metrics", settings.metrics, lambda at: _serving_metrics(at, registry)),
            health=listen("health", settings.health, lambda at: serving_health(at, healthy)),
        )


@contextmanager
def _serving_metrics(address: str, registry: CollectorRegistry) -> Iterator[int]:
    host, port = host_and_port(address)
    server, thread = start_http_server(port, host, registry)
    try:
        yield server.server_port
    finally:
        server.shutdown()
        server.server_close()
        thread.join()
