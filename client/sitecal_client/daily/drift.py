"""The drift monitor of each series of releases, and the site's alarms.

An alarm belongs to the site: it suspends every release that was calibrated on earlier patients.
"""

from datetime import UTC, datetime

from sqlalchemy import Connection, insert, select
from sqlalchemy.dialects.sqlite import insert as upsert

from sitecal_client.daily.store import Store, database_file
from sitecal_client.daily.tables import alarms, cases, drift_points, monitors, progress
from sitecal_client.folder import SiteFolder
from sitecal_client.release.basis import load_basis
from sitecal_client.release.manifest import Manifest
from sitecal_shared.conformal.drift import DriftMonitor
from sitecal_shared.record import Record

CHART_POINTS = 500


class Alarm(Record):
    id: int
    time: datetime
    release: str
    arrival: int


class DriftPoint(Record):
    step: int  # patients monitored under the release
    time: datetime
    statistic: float


def latest_alarm(connection: Connection) -> Alarm | None:
    row = connection.execute(select(alarms).order_by(alarms.c.id.desc()).limit(1)).first()
    return Alarm(**row._mapping) if row else None


def suspending_alarm(connection: Connection, manifest: Manifest) -> Alarm | None:
    alarm = latest_alarm(connection)
    return alarm if alarm and alarm.id > manifest.after_alarm else None


def is_suspended(folder: SiteFolder, manifest: Manifest) -> bool:
    """Makes no database at a site that never watched."""
    if not database_file(folder).exists():
        return False
    with Store(folder).reading() as connection:
        return suspending_alarm(connection, manifest) is not None


def drift_state(connection: Connection, release: str) -> tuple[int, float]:
    """The patients monitored in the series that this release began, and the statistic."""
    row = connection.execute(select(monitors).where(monitors.c.release == release)).first()
    return (row.arrivals, row.statistic) if row else (0, DriftMonitor(()).statistic)


def drift_chart(
    store: Store, release: str, most: int = CHART_POINTS, block: int = 1
) -> list[DriftPoint]:
    """Evenly spaced points, whole blocks of patients apart, that end with the latest block."""
    points = drift_points.c
    with store.reading() as connection:
        last, _ = drift_state(connection, release)
        steps = range(last - last % block, 0, -block * max(1, -(-last // (most * block))))
        rows = connection.execute(
            select(points.step, points.time, points.statistic)
            .where(points.release == release, points.step.in_(steps))
            .order_by(points.step)
        )
        return [DriftPoint(**row._mapping) for row in rows]


class RunningMonitor:
    """Kept in memory between arrivals, and rebuilt if the database has gone another way."""

    def __init__(self, folder: SiteFolder) -> None:
        self._folder = folder
        self._monitor = DriftMonitor(())
        self._matches: tuple[str, int, int] | None = None  # release, arrivals and erasures
        self._release = ""
        self._erasures = 0

    def resume(self, connection: Connection, manifest: Manifest) -> None:
        """Call it first in each transaction."""
        release = manifest.series
        row = connection.execute(select(monitors).where(monitors.c.release == release)).first()
        self._release = release
        self._erasures = connection.execute(select(progress.c.erasures)).scalar_one()
        if self._matches != (release, row.arrivals if row else 0, self._erasures):
            basis = load_basis(self._folder, manifest.name)
            # An online update calibrates on audited arrivals too, who must count once.
            references = dict(zip(basis.patients, basis.scores.ood.tolist(), strict=True))
            monitored = select(cases.c.patient, drift_points.c.ood_score).join_from(
                drift_points, cases, cases.c.id == drift_points.c.case_id
            )
            points = connection.execute(monitored.where(drift_points.c.release == release))
            references |= {row.patient: row.ood_score for row in points}
            saved = {"arrivals": row.arrivals, "wealth": row.wealth} if row else {}
            self._monitor = DriftMonitor(references.values(), **saved)
            self._matches = release, self._monitor.arrivals, self._erasures

    def observe(
        self, connection: Connection, *, case_id: int, arrival: int, ood: float, noise: float
    ) -> bool:
        """Whether this patient sets off the alarm."""
        monitor, release, now = self._monitor, self._release, datetime.now(UTC)
        monitor.observe(ood, noise)
        self._matches = release, monitor.arrivals, self._erasures
        statistic = monitor.statistic
        state = {"arrivals": monitor.arrivals, "wealth": monitor.wealth, "statistic": statistic}
        connection.execute(
            upsert(monitors)
            .values(release=release, **state)
            .on_conflict_do_update(index_elements=["release"], set_=state)
        )
        point = {"step": monitor.arrivals, "case_id": case_id, "ood_score": ood}
        connection.execute(
            insert(drift_points), {"release": release, "time": now, "statistic": statistic, **point}
        )
        if monitor.alarmed:
            connection.execute(
                insert(alarms), {"time": now, "release": release, "arrival": arrival}
            )
        return monitor.alarmed
