"""The status view in words."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from rich import box
from rich.table import Table
from rich.text import Text

from sitecal.cli.console import out, say, warn
from sitecal_server.service.views import EntryView, SiteView, Status, StudyView
from sitecal_server.store.audit import AuditEvent
from sitecal_server.store.records import OPEN, State
from sitecal_shared.text import printable


def show_status(now: Status) -> None:
    say(f"The service is {'running' if now.service_running else 'not running'}.")
    for warning in now.warnings:
        warn(warning)
    if now.sites:
        out.print("", _sites_table(now))
    else:
        say("No site is enrolled. Invite one with: sitecal coordinator invite")
    if not now.studies:
        say("\nThere are no studies. Queue one with: sitecal coordinator submit")
    for study in now.studies:
        say(f"\nStudy {study.id}: {printable(study.name)}")
        say(f"  Submitted {_moment(study.submitted)} by {study.submitted_by}")
        say(f"  Sites: {', '.join(study.approvals)}")
        say(f"  Roster fingerprint: {study.fingerprint}")
        for line in progress_lines(study, service_running=now.service_running):
            say("  " + line.replace("\n", "\n    "))
        if study.training_seconds_left is not None:
            say(f"  Training has about {_span(study.training_seconds_left)} left.")


def show_event(event: AuditEvent) -> None:
    parts = _moment(event.time), event.actor, event.action, event.study_id, event.detail
    say("  ".join(printable(" ".join(part.split())) for part in parts if part))


def progress_lines(study: StudyView, *, service_running: bool) -> Iterator[str]:
    rounds = f"{study.rounds_done} of {study.rounds} rounds are done."
    yield f"{_state(study, service_running)} {rounds if study.rounds else 'It trains nothing.'}"
    yield from _obstacles(study)
    for admission in study.admissions:
        yield f"Admission of {', '.join(admission.approvals)}: {_state(admission, service_running)}"
        yield from (f"  {line}" for line in _obstacles(admission))


def _state(entry: EntryView, service_running: bool) -> str:
    if entry.state is not State.RUNNING:
        return f"{entry.state.capitalize()}."
    return f"{'Running' if service_running else 'Interrupted'}: {entry.stage or 'Starting'}."


def _obstacles(entry: EntryView) -> Iterator[str]:
    if entry.stop:
        yield f"Cause: {entry.stop.cause}"
        yield f"Cure: {entry.stop.cure}"
        if entry.stop.retry_at:
            yield f"Next try: from {_moment(entry.stop.retry_at)}"
    if entry.held_by:
        yield f"Waits for {entry.held_by}"
    alike = defaultdict(list)
    for holdup in entry.waiting_for:
        since = f" (since {_moment(holdup.since)})" if holdup.since else ""
        alike[holdup.why + since].append(holdup.site)
    for why, sites in alike.items():
        yield f"Waits for {', '.join(sites)}{', which' if len(sites) == 1 else '. Each'} {why}"


def _sites_table(now: Status) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for heading in ("Site", "Enrolment", "Online", "Last seen", "Version", "Approval"):
        table.add_column(heading, overflow="fold")
    for site in now.sites:
        ago = site.last_seen and f"{_span((now.time - site.last_seen).total_seconds())} ago"
        online = "yes" if site.online else "no" if now.service_running else "unknown"
        cells = site.name, site.enrolment, online, ago or "never", site.version or ""
        table.add_row(*map(Text, (*cells, _approvals(site, now))))
    return table


def _approvals(site: SiteView, now: Status) -> str:
    """Of whatever is still in the queue."""
    return "\n".join(
        f"{study.id} {entry.answer_of(site.name)}"
        for study in now.studies
        for entry in (study, *study.admissions)
        if entry.state in OPEN and site.name in entry.approvals
    )


def _moment(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def _span(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
