"""The drift monitor, too coarsely to give one patient away."""

from datetime import datetime

from sitecal_client.daily.drift import drift_chart
from sitecal_client.daily.status import standing
from sitecal_client.daily.store import Store
from sitecal_shared.conformal.drift import ALARM_AT
from sitecal_shared.record import Record
from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.routes import WebApp

# One patient's step of the statistic would show how they did in the domain check, audit or not.
BLOCK = 10
MOST_POINTS = 100


class Drift(Record):
    release: str | None = None
    patients: tuple[int, ...] = ()  # monitored under the release, at each point
    statistics: tuple[float, ...] = ()
    alarm_at: float = ALARM_AT
    alarmed_since: datetime | None = None
    patients_needed: int | None = None  # to recalibrate, where no guarantee holds
    held_back: int = 0  # diagnosed, and counted once every earlier audit is answered


def add_drift(web: WebApp, store: Store) -> None:
    @web.page("/drift", "drift.html", role=AccountRole.VIEWER)
    def drift() -> Drift:
        """The evidence of drift under the current release, in steps of ten patients or more."""
        if not (now := standing(store)):
            return Drift()
        found = drift_chart(store, now.release.series, MOST_POINTS, BLOCK)
        points = {point.step: float(f"{point.statistic:.2g}") for point in found}
        if now.drift_statistic >= ALARM_AT:
            points[now.monitored] = ALARM_AT
        return Drift(
            release=now.release.name,
            patients=tuple(points),
            statistics=tuple(points.values()),
            alarmed_since=now.alarm.time if now.alarm else None,
            patients_needed=now.patients_needed,
            held_back=now.held_back,
        )
