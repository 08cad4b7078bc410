"""A site's releases, and returning to an earlier one."""

from sitecal_client.daily.drift import suspending_alarm
from sitecal_client.daily.store import Store
from sitecal_client.release.manifest import (
    Issue,
    current_name,
    load_issue,
    load_manifest,
    make_current,
    release_names,
)
from sitecal_shared.conformal.guarantee import Guarantee
from sitecal_shared.record import Record


class ReleaseSummary(Record):
    name: str
    series: str
    study: str
    current: bool
    guarantee: Guarantee
    suspended: bool  # by a drift alarm
    issue: Issue

    @property
    def holds(self) -> bool:
        return self.guarantee.holds and not self.suspended


def release_summary(store: Store, name: str | None = None) -> ReleaseSummary:
    """Of the named release, or the current one."""
    manifest = load_manifest(store.folder, name)
    with store.reading() as connection:
        alarm = suspending_alarm(connection, manifest)
    return ReleaseSummary(
        name=manifest.name,
        series=manifest.series,
        study=manifest.study.name,
        current=manifest.name == current_name(store.folder),
        guarantee=manifest.calibration.guarantee,
        suspended=alarm is not None,
        issue=load_issue(store.folder, manifest.name),
    )


def list_releases(store: Store) -> list[ReleaseSummary]:
    """Oldest first."""
    summaries = (release_summary(store, name) for name in release_names(store.folder))
    return sorted(summaries, key=lambda summary: summary.issue.time)


def use_release(store: Store, name: str) -> ReleaseSummary:
    """It takes up its own drift monitor where that stopped. An alarm stays in force."""
    from sitecal_client.release.release import load_release  # torch takes seconds to import

    with store.folder.lock():
        make_current(store.folder, load_release(store.folder, name).name)
    return release_summary(store, name)


def newer_releases(store: Store, current: ReleaseSummary) -> tuple[ReleaseSummary, ...]:
    return tuple(found for found in list_releases(store) if found.issue.time > current.issue.time)
