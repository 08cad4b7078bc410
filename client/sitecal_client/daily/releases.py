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
    unless_removed,
)
from sitecal_shared.conformal.guarantee import Guarantee
from sitecal_shared.metrics.rates import Rate
from sitecal_shared.record import Record

LARGE_RISE = 0.15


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
        referrals=_referrals(issue),
        warning=_referral_warning(issue, manifest.parent),
    )


def list_releases(store: Store) -> list[ReleaseSummary]:
    """Oldest first."""
    summaries = []
    for name in release_names(store.folder):
        with unless_removed(store.folder, name):
            summaries.append(release_summary(store, name))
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


def _referrals(issue: Issue) -> str | None:
    """They inform the operator, and select nothing."""
    now, before = issue.held_out.referred, issue.lineage.parent_referred
    if now is None:
        return None
    parent = f" The release before it referred {_share(before)}." if before else ""
    return f"It refers {_share(now)} of its calibration patients.{parent}"


def _referral_warning(issue: Issue, parent: str | None) -> str | None:
    now, before = issue.held_out.referred, issue.lineage.parent_referred
    if not (now and before and now.value - before.value >= LARGE_RISE and now.low > before.value):
        return None
    return (
        f"Referrals rose from {before.value:.0%} under release {parent} to {now.value:.0%}. A "
        "smaller alpha, or fewer or harder calibration patients, can do that. If none of those "
        "changed, the model got worse: go back with `sitecal site releases --use NAME`."
    )


def _share(rate: Rate) -> str:
    return f"{rate.value:.0%} ({rate.count:,} of {rate.total:,})"
