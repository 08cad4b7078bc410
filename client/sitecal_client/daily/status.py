"""Where daily use stands: release, guarantee, drift and the watcher's work."""

from collections import Counter
from datetime import datetime

from sqlalchemy import Connection, func, select

from sitecal_client.daily.audit import audits_pending
from sitecal_client.daily.drift import Alarm, drift_state, suspending_alarm
from sitecal_client.daily.recalibration.pool import gather_pool, is_watchable, undiagnosed_arrivals
from sitecal_client.daily.releases import ReleaseSummary, release_summary
from sitecal_client.daily.store import Store
from sitecal_client.daily.tables import Cause, Decision, progress, slides, tallies
from sitecal_client.release.manifest import load_manifest, release_names
from sitecal_shared.record import Record


class Workload(Record):
    cases: dict[Decision, int]
    unprocessed_slides: dict[Cause, int]
    audits_pending: int
    tiles_scored: int
    last_success: datetime | None  # of a pass of the watcher
    problem: str | None  # why the last pass failed; it may name patients


class Online(Record):
    updates: int
    batch: int
    waiting: int  # arrivals since an update was last tried


class Standing(Record):
    release: ReleaseSummary
    monitored: int  # patients, under this release
    drift_statistic: float
    alarm: Alarm | None  # the one that suspends this release
    # Where no guarantee holds: how many more diagnosed patients recalibration needs, and how many
    # do not count yet because an earlier audit is unanswered.
    patients_needed: int | None = None
    held_back: int = 0
    watchable: bool
    adaptable: int | None = None  # patients since the alarm; None if the study cannot adapt
    online: Online | None = None
    last_try: str | None = None  # to adapt again, and what came of it; it may name patients


def workload(store: Store) -> Workload:
    with store.reading() as connection:
        by_decision: Counter[str] = Counter()
        for tally in connection.execute(select(tallies)):
            by_decision[tally.decision] += tally.patients
        state = connection.execute(select(progress)).one()
        return Workload(
            cases={decision: by_decision[decision] for decision in Decision},
            unprocessed_slides={cause: _slides_with(connection, cause) for cause in Cause},
            audits_pending=audits_pending(connection),
            tiles_scored=state.tiles,
            last_success=state.last_success,
            problem=state.problem,
        )


def standing(store: Store) -> Standing | None:
    """None before the first release."""
    if not release_names(store.folder):
        return None
    manifest = load_manifest(store.folder)
    release = release_summary(store, manifest.name)
    with store.reading() as connection:
        monitored, statistic = drift_state(connection, release.series)
        settled = release.holds or manifest.study.model.segments
        pool = None if settled else gather_pool(connection, store.folder, manifest)
        study, state = manifest.study, connection.execute(select(progress)).one()
        adapts = is_watchable(study) and study.adaptation.method != "none"
        online = Online(
            updates=manifest.updates,
            batch=study.adaptation.batch,
            waiting=state.arrivals - state.updated_at,
        )
        return Standing(
            watchable=is_watchable(study),
            adaptable=len(undiagnosed_arrivals(connection)) if adapts else None,
            online=online if study.adaptation.mode == "online" else None,
            last_try=state.last_update,
            release=release,
            monitored=monitored,
            drift_statistic=statistic,
            alarm=suspending_alarm(connection, manifest),
            patients_needed=pool.patients_needed(manifest) if pool else None,
            held_back=pool.held_back if pool else 0,
        )


def _slides_with(connection: Connection, cause: Cause) -> int:
    return connection.execute(select(func.count()).where(slides.c.cause == cause)).scalar_one()
