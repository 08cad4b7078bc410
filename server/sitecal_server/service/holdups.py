"""Whom an entry waits for, and why."""

from collections.abc import Mapping

from sitecal_server.service.rosters import Enrolled, gone
from sitecal_server.service.views import Holdup, Reason, SiteView
from sitecal_server.store.records import OPEN, Response, State
from sitecal_server.store.tables import Entry
from sitecal_shared.protocol.proposal import Approval


def holdups(
    entry: Entry, enrolled: Enrolled, sites: Mapping[str, SiteView], *, service_running: bool
) -> tuple[Holdup, ...]:
    """Without the service nobody is online, and that is no site's doing."""
    if entry.state not in OPEN:
        return ()
    departed = gone(entry.proposal.roster, enrolled)
    found = (
        Holdup(site=name, reason=Reason.GONE, why=departed[name])
        if name in departed
        else _holdup(entry, sites[name], service_running)
        for name in entry.proposal.sites
    )
    return tuple(holdup for holdup in found if holdup)


def _holdup(entry: Entry, site: SiteView, service_running: bool) -> Holdup | None:
    def because(reason: Reason, why: str) -> Holdup:
        since = {Reason.OFFLINE: site.last_seen, Reason.WORKING: entry.awaited_since}.get(reason)
        return Holdup(site=site.name, reason=reason, why=why, since=since)

    running = entry.state is State.RUNNING
    if running and not (service_running and site.name in entry.awaited):
        return None
    if service_running and not site.online:
        return because(Reason.OFFLINE, "is offline" if site.last_seen else "has never connected")
    if running:
        return because(Reason.WORKING, "has not yet answered this step")

    response = entry.responses.get(site.name, Response())
    if response.problem:
        return because(Reason.FAULT, response.problem)
    if response.approval is Approval.DECLINED:
        return because(Reason.DECLINED, "has declined the study")
    if response.approval is Approval.PENDING:
        command = f"sitecal site approve {entry.study_id}"
        return because(
            Reason.PENDING,
            f"has yet to approve; its operator uses the worklist, or runs: {command}",
        )
    if entry.stop:
        at_fault = site.name in entry.stop.sites
        return because(Reason.FAULT, "stopped the last attempt") if at_fault else None
    if response.approval is None and service_running:
        return because(Reason.UNASKED, "has yet to be offered the study")
    return None
