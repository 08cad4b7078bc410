"""A site's releases, and returning to an earlier one."""

from sitecal_client.daily.drift import suspending_alarm
from sitecal_client.daily.referrals import referral_warning, referrals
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
    referrals: str | None  # beside its parent's
    warning: str | None  # of a large rise in them

    @property
    def holds(self) -> bool:
        return self.guarantee.holds and not self.suspended


def release_summary(store: Store, name: str | None = None) -> ReleaseSummary:
    """Of the named release, or the current one."""
    manifest = load_manifest(store.folder, name)
    issue = load_issue(store.folder, manifest.name)
    with store.reading() as connection:
        alarm = suspending_alarm(connection, manifest)
    return ReleaseSummary(
        name=manifest.name,
        series=manifest.series,
        study=manifest.study.name,
        current=manifest.name == current_name(store.folder),
        guarantee=manifest.calibration.guarantee,
        suspended=alarm is not None,
        issue=issue,
        referrals=referrals(issue),
        warning=referral_warning(issue, manifest.parent),
    )


def list_releases(store: Store) -> list[ReleaseSummary]:
    """Oldest first."""
    summaries = (release_summary(store, name) for name in release_names(store.folder))
    return sorted(summaries, key=lambda summary: summary.issue.time)


def use_release(store: Store, name: str) -> ReleaseSummary:
    """Its drift monitor catches up with the patients since. An alarm stays in force."""
    # torch takes seconds to import
    from sitecal_client.daily.catching_up import catch_up
    from sitecal_client.release.release import load_release

    with store.folder.lock():
        release = load_release(store.folder, name)
        with store.writing() as connection:
            catch_up(connection, store.folder, release.manifest)
            make_current(store.folder, release.name)
    return release_summary(store, name)


def newer_releases(store: Store, current: ReleaseSummary) -> tuple[ReleaseSummary, ...]:
    return tuple(found for found in list_releases(store) if found.issue.time > current.issue.time)
