"""`status --wait`: following a study to its end."""

import time

from sitecal.cli.console import err
from sitecal.cli.coordinator.status_text import progress_lines
from sitecal_server.service.coordinator import Coordinator
from sitecal_server.service.status import status
from sitecal_server.service.views import Status
from sitecal_server.store.records import State
from sitecal_shared.errors import SitecalError

LOOK_S = 0.5
RESTART_S = 120  # long enough for a supervisor to start the service again


def follow(coordinator: Coordinator, study: str | None) -> tuple[Status, bool]:
    """The last status, and whether the study finished along with its queued admissions."""
    studies = status(coordinator, study).studies
    if not studies:
        raise SitecalError("There is no study to wait for. Submit one first.")
    chosen = studies[-1]
    given_up = {n for n, entry in enumerate(chosen.admissions) if entry.state is State.CANCELLED}
    # Their causes may have been mended since, which only the next try can show.
    untried = [e.stop for e in (chosen, *chosen.admissions) if e.stop and e.stop.retry_at]
    shown: list[str] = []
    last_running = time.monotonic()
    while True:
        now = status(coordinator, chosen.id)
        [view] = now.studies
        admissions = (entry for n, entry in enumerate(view.admissions) if n not in given_up)
        states = {State.WAITING if e.stop in untried else e.state for e in (view, *admissions)}
        if now.service_running:
            last_running = time.monotonic()
        moving = states & {State.WAITING, State.RUNNING}
        if not moving or time.monotonic() - last_running > RESTART_S:
            return now, states == {State.FINISHED}
        lines = list(progress_lines(view, service_running=now.service_running))
        if view.stop in untried:
            lines.append("Waiting for the next try.")
        for line in lines:
            if line not in shown:
                err.print(line, soft_wrap=True)
        shown = lines
        time.sleep(LOOK_S)
