"""`sitecal site status`."""

from typing import TYPE_CHECKING

from sitecal.cli import options
from sitecal.cli.console import say, warn
from sitecal.cli.site.audit import show_figures
from sitecal.cli.site.common import counts, local_time, open_store
from sitecal.cli.site.releases import show_referrals

if TYPE_CHECKING:
    from sitecal_client.daily.status import Standing
    from sitecal_client.folder import SiteFolder


def status(folder: options.SiteDir) -> None:
    """Sum up the release, its guarantee, drift, the watched cases and the audit."""
    from sitecal_client.daily.releases import newer_releases
    from sitecal_client.daily.status import standing, workload

    store = open_store(folder)
    _show_studies(store.folder)
    if (now := standing(store)) is None:
        say("This site has no release yet. It gets one when a study finishes.")
        return
    _show_release(now)
    for other in newer_releases(store, now.release):
        say(f"A newer release, of {other.study}, is not in use. To use it, run:")
        say(f"  sitecal site releases --use {other.name}")
    if now.release.issue.held_out.masks:
        say("Segmentation has no watcher, drift alarm or audit. Run: sitecal site predict")
        return
    work = workload(store)
    if not now.watchable:
        say("Watching: not possible with this kind of release. Use: sitecal site predict")
    elif not store.folder.settings().watch:
        say("Watching: off. To turn it on, add [watch] to site.toml.")
    elif work.last_success:
        say(f"Watching: the last pass ended at {local_time(work.last_success)}.")
    else:
        say("Watching: no pass has ended yet. It runs within: sitecal site run")
    if work.problem:
        warn(f"The last pass failed: {work.problem}")
    say(f"Patients: {counts(work.cases)}.")
    say(f"Unprocessed slides: {counts(work.unprocessed_slides)}.")
    show_figures(store)


def _show_studies(folder: "SiteFolder") -> None:
    from sitecal_client.approvals import Approvals
    from sitecal_client.stops import why_stopped

    offers = Approvals(folder).all()
    # A site is not told of a cancellation, so a later offer of the same name stands for one.
    for offered in {one.proposal.study.name: one for one in offers}.values():
        if why := why_stopped(folder, offered):
            proposal = offered.proposal
            warn(f"Study {proposal.id}, {proposal.study.name}, has stopped here. {why}")
    if folder.last_error.exists():
        warn(f"The last step of a study failed here. The cause is in {folder.last_error}")
    for proposal in (one.proposal for one in offers if one.approval == "pending"):
        say(f"{proposal.study.name} awaits approval. Run: sitecal site approve {proposal.id}")


def _show_release(now: "Standing") -> None:
    from sitecal_shared.conformal.drift import ALARM_AT

    release = now.release
    say(f"Release: {release.name}, of {release.study}, issued {local_time(release.issue.time)}.")
    show_referrals(release)
    if release.issue.held_out.masks:
        say(f"Guarantee: {release.guarantee.sentence}")
    elif now.alarm:
        say("Guarantee: suspended. Every new patient is referred.")
        say(f"Drift: ALARM since {local_time(now.alarm.time)}, at arrival {now.alarm.arrival:,}.")
        warn("An alarm comes after the change. Have the cases reported just before it reviewed.")
    else:
        say(f"Guarantee: {release.guarantee.sentence}")
        say(
            f"Drift: no alarm. The statistic is {now.drift_statistic:.2f} after "
            f"{now.monitored:,} patient(s), and alarms at {ALARM_AT:.0f}."
        )
    if now.patients_needed:
        who = " who arrived after the alarm" if now.alarm else ""
        say(f"Recalibration needs {now.patients_needed:,} more diagnosed patient(s){who}.")
    elif now.patients_needed == 0:
        say("Enough patients are diagnosed. Run: sitecal site recalibrate")
    if now.alarm and now.adaptable is not None:
        say(
            "After a change of scanner or stain, add --adapt to `sitecal site recalibrate`. It "
            f"learns from undiagnosed patients since the alarm, and has {now.adaptable:,} so far."
        )
    if online := now.online:
        pace = f"{online.waiting:,} of the next {online.batch:,} patients have arrived"
        say(f"Online: {online.updates:,} update(s); {'paused' if now.alarm else pace}.")
    if now.last_try:
        say(f"The last try to adapt: {now.last_try}")
    if now.held_back:
        say(f"{now.held_back:,} diagnosed patient(s) count once every earlier audit is answered.")
