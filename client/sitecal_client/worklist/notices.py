"""What every page warns of."""

from datetime import UTC, datetime, timedelta

from sitecal_client.approvals import Approvals
from sitecal_client.daily.releases import release_summary
from sitecal_client.daily.status import workload
from sitecal_client.daily.store import Store
from sitecal_client.release.manifest import release_names
from sitecal_shared.errors import SitecalError
from sitecal_shared.record import Record

# A pass can take long, since it waits for a step of a study.
_LATE = timedelta(minutes=30)


class Notices(Record):
    has_release: bool
    holds: bool  # whether the guarantee does, today
    suspended: bool  # by a drift alarm
    watching: bool  # whether site.toml has [watch]
    last_pass: datetime | None  # of the watcher
    late: bool
    problem: str | None  # why new patients are not being predicted
    studies_pending: int


def notices(store: Store) -> Notices:
    """A damaged file is a notice too, so that the cases can still be read."""
    folder, work = store.folder, workload(store)
    names, problem = release_names(folder), work.problem
    release, watch, pending = None, None, 0
    try:
        watch = folder.settings().watch
        release = release_summary(store) if names else None
        pending = len(Approvals(folder).pending())
    except SitecalError as error:
        problem = problem or str(error)
    last = work.last_success
    due = last + timedelta(seconds=watch.every_seconds) + _LATE if watch and last else None
    return Notices(
        has_release=bool(names),
        holds=bool(release and release.holds),
        suspended=bool(release and release.suspended),
        watching=watch is not None,
        last_pass=last,
        late=bool(due and due < datetime.now(UTC)),
        problem=problem,
        studies_pending=pending,
    )
