"""The site's loop: wait for a request, answer it, and outlast any outage."""

import logging
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.channel import Unreachable
from sitecal_shared.protocol.flower.client_app import answer, client_app
from sitecal_shared.protocol.flower.node import Node, RequestTooLarge
from sitecal_shared.protocol.flower.wire import HEARTBEAT_S

log = logging.getLogger(__name__)

FIRST_PAUSE_S = 0.05
LONGEST_PAUSE_S = 5.0
_STOP_CHECK_S = 0.25


def serve(
    handle: Callable[[bytes], bytes],
    *,
    address: str,
    ca_certificate: Path,
    node_key: Path,
    request_limit: Callable[[], int],
    stop: threading.Event,
    on_contact: Callable[[bool], None] = lambda reached: None,
) -> None:
    """Answer the coordinator until `stop` is set. A request already in hand is answered first.

    `handle` runs in the calling thread. It is given a request again if its reply was lost.
    `on_contact` is told whether each call succeeded, from another thread during a long step.
    """
    app = client_app(handle)
    back_off = _BackOff(address, stop)
    with closing(Node(address, ca_certificate, node_key)) as node:

        def end_wait_if_stopped() -> None:
            if stop.is_set():
                node.channel.interrupt()

        @contextmanager
        def contact() -> Iterator[None]:
            try:
                yield
            except (Unreachable, SitecalError):
                on_contact(False)
                raise
            on_contact(True)

        def heartbeat() -> None:
            # The reply will meet the same fault.
            with suppress(Unreachable, SitecalError), contact():
                node.heartbeat()

        def answer_one() -> None:
            try:
                with _meanwhile(end_wait_if_stopped, every_s=_STOP_CHECK_S), contact():
                    request = node.pull(request_limit)
            except RequestTooLarge as refusal:
                log.warning("%s", refusal)
                reply = refusal.reply
            else:
                if request is None:
                    return
                with _meanwhile(heartbeat, every_s=HEARTBEAT_S / 2):
                    reply = answer(app, request)
            with contact():
                node.push(reply)

        with _meanwhile(end_wait_if_stopped, every_s=_STOP_CHECK_S):
            heartbeat()  # an idle pull is held open, so it would be slow to show contact
        while not stop.is_set():
            try:
                answer_one()
                back_off.reset()
            except Unreachable as cause:
                back_off.wait(cause)


class _BackOff:
    """Doubling pauses, with one warning for an outage that lasts."""

    def __init__(self, address: str, stop: threading.Event) -> None:
        self._address, self._stop = address, stop
        self._pause_s = FIRST_PAUSE_S

    def reset(self) -> None:
        if self._pause_s == LONGEST_PAUSE_S:
            log.warning("Reached the coordinator at %s again.", self._address)
        self._pause_s = FIRST_PAUSE_S

    def wait(self, cause: Unreachable) -> None:
        if self._stop.wait(self._pause_s * random.uniform(0.5, 1)):
            return
        if self._pause_s < LONGEST_PAUSE_S <= 2 * self._pause_s:
            log.warning("Cannot reach the coordinator at %s (%s). Retrying.", self._address, cause)
        self._pause_s = min(2 * self._pause_s, LONGEST_PAUSE_S)


@contextmanager
def _meanwhile(action: Callable[[], None], *, every_s: float) -> Iterator[None]:
    """Repeat `action` in another thread for as long as the block lasts."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(every_s):
            action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
