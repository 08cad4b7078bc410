"""The standard gRPC health service. Run as a module, this asks it, as a container's check does."""

import logging
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from sitecal_shared.monitoring.settings import MonitoringSettings, host_and_port

WATCH_INTERVAL_S = 1.0
ANSWER_WITHIN_S = 5.0
_Status = health_pb2.HealthCheckResponse

log = logging.getLogger(__name__)


class _Health(health.HealthServicer):  # type: ignore[misc]
    def __init__(self, healthy: Callable[[], bool]) -> None:
        super().__init__()
        self._healthy = healthy
        self._serving: bool | None = None
        self._changing = threading.Lock()
        # The daemon may still be starting, so it is not asked yet.
        self.set(health.OVERALL_HEALTH, _Status.NOT_SERVING)

    def refresh(self) -> None:
        with self._changing:
            try:
                serving = self._healthy()
            except Exception:
                if self._serving is not False:
                    log.exception("The health check failed")
                serving = False
            if serving != self._serving:
                self._serving = serving
                self.set(health.OVERALL_HEALTH, _Status.SERVING if serving else _Status.NOT_SERVING)

    def Check(self, request: object, context: object) -> object:
        """Ask afresh, so that a daemon that hangs cannot give its last good answer."""
        self.refresh()
        return super().Check(request, context)


@contextmanager
def serving_health(address: str, healthy: Callable[[], bool]) -> Iterator[int]:
    """Yields the port. Raises OSError if the address cannot be used."""
    host, port = host_and_port(address)
    # gRPC's own failure to bind names no cause, and prints past the log.
    family, *_, target = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    socket.create_server(target, family=family).close()

    servicer, stop = _Health(healthy), threading.Event()

    def tell_watchers() -> None:
        while not stop.wait(WATCH_INTERVAL_S):
            servicer.refresh()

    workers = ThreadPoolExecutor(2, thread_name_prefix="health")
    # By default, gRPC lets a second process share the port.
    server = grpc.server(workers, options=[("grpc.so_reuseport", 0)])
    health_pb2_grpc.add_HealthServicer_to_server(servicer, server)
    try:
        port = server.add_insecure_port(address)
    except RuntimeError as error:
        raise OSError("gRPC cannot bind it") from error
    server.start()
    threading.Thread(target=tell_watchers, name="health", daemon=True).start()
    try:
        yield port
    finally:
        stop.set()
        servicer.enter_graceful_shutdown()
        server.stop(grace=None).wait()
        workers.shutdown(wait=False)


def is_serving(address: str) -> bool:
    # A site's HTTPS proxy is for the coordinator, not for its own health port.
    with grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)]) as channel:
        try:
            answer = health_pb2_grpc.HealthStub(channel).Check(
                health_pb2.HealthCheckRequest(), timeout=ANSWER_WITHIN_S
            )
        except grpc.RpcError:
            return False
    return bool(answer.status == _Status.SERVING)


def main() -> None:
    address = sys.argv[1] if sys.argv[1:] else MonitoringSettings().with_environment().health
    if address is None:
        sys.exit("Give the health service's host:port, or set SITECAL_HEALTH.")
    sys.exit(0 if is_serving(address) else f"{address} is not serving.")


if __name__ == "__main__":
    main()
