"""What the parts of the running service share."""

import threading
from dataclasses import dataclass, field

from sitecal_server.link.superlink import SuperLink
from sitecal_server.service.coordinator import Coordinator
from sitecal_server.service.metrics import Counters
from sitecal_server.service.pace import Pace


class Stopping(Exception):
    """The service was told to stop. The running study stays as it is, for the next start."""


@dataclass(frozen=True)
class Context:
    coordinator: Coordinator
    superlink: SuperLink
    pace: Pace
    counters: Counters = field(default_factory=Counters)
    stop: threading.Event = field(default_factory=threading.Event)
    unable_to_save: threading.Event = field(default_factory=threading.Event)

    def end_if_stopping(self) -> None:
        if self.stop.is_set():
            raise Stopping
