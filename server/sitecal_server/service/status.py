"""How the sites and the studies stand. It reads no weights."""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from sitecal_server.enrolment.expiry import expiry_warnings
from sitecal_server.service.coordinator import Coordinator
from sitecal_server.service.holdups import holdups
from sitecal_server.service.rosters import Enrolled, enrolled
from sitecal_server.service.views import EntryView, Reason, SiteView, Status, StudyView
from sitecal_server.store.audit import AuditEvent, events
from sitecal_server.store.queue import all_entries, entries_of, open_entries
from sitecal_server.store.records import OPEN, Response, State
from sitecal_server.store.sightings import sightings
from sitecal_server.store.tables import Entry, Sighting
from sitecal_shared.storage.locks import has_instance

LOW_DISK_BYTES = 200_000_000
FULL_DISK_BYTES = 100_000
NOT_RUNNING = "the service, which is not running. Start it with: sitecal coordinator run"


def status(coordinator: Coordinator, study: str | None = None) -> Status:
    """Of every study, or of the one with this id or name."""
    service_running = has_instance(coordinator.folder.root)
    members = enrolled(coordinator.registry)
    with coordinator.store.reading() as session:
        seen = sightings(session)
        entries = all_entries(session) if study is None else entries_of(session, study)
        running = next((e for e in open_entries(session) if e.state is State.RUNNING), None)
    sites = {}
    for name in sorted(members):
        sighting, state = seen.get(name) or Sighting(online=False), members[name].state
        sites[name] = SiteView(
            name=name,
            enrolment=state,
            online=service_running and sighting.online and state == "active",
            last_seen=sighting.last_seen,
            version=sighting.version,
        )
    by_study = defaultdict(list)
    for entry in entries:
        by_study[entry.study_id].append(entry)
    free = shutil.disk_usage(coordinator.folder.root).free
    scene = _Scene(service_running, free < FULL_DISK_BYTES, members, sites, running)
    return Status(
        time=datetime.now(UTC),
        service_running=service_running,
        warnings=_warnings(coordinator, free),
        sites=tuple(sites.values()),
        studies=tuple(scene.study(first, rest) for first, *rest in by_study.values()),
    )


def audit_log(coordinator: Coordinator) -> list[AuditEvent]:
    with coordinator.store.reading() as session:
        return events(session)


def _warnings(coordinator: Coordinator, free: int) -> tuple[str, ...]:
    warnings = list(expiry_warnings(coordinator.folder))
    if free < LOW_DISK_BYTES:
        warnings.append(
            f"The coordinator's disk has {free // 10**6} MB free. Free some space: "
            "a study pauses while it cannot save its checkpoint."
        )
    return tuple(warnings)


@dataclass(frozen=True)
class _Scene:
    service_running: bool
    disk_full: bool
    members: Enrolled
    sites: dict[str, SiteView]
    running: Entry | None

    def study(self, entry: Entry, admissions: Sequence[Entry]) -> StudyView:
        view, study, standing = self._entry(entry), entry.proposal.study, entry.standing
        rounds = study.training.rounds if entry.proposal.trains else 0
        rounds_left, seconds_left = rounds - standing.rounds_done, None
        moving = entry.state is State.RUNNING and view.held_by is None
        moving &= all(holdup.reason is Reason.WORKING for holdup in view.waiting_for)
        if moving and rounds_left and standing.round_seconds:
            seconds_left = rounds_left * standing.round_seconds
        return StudyView(
            **dict(view),
            id=entry.study_id,
            name=study.name,
            seed=entry.proposal.seed,
            rounds_done=standing.rounds_done,
            rounds=rounds,
            training_seconds_left=seconds_left,
            curve=standing.curve,
            admissions=tuple(map(self._entry, admissions)),
        )

    def _entry(self, entry: Entry) -> EntryView:
        responses = entry.responses
        waiting_for = holdups(entry, self.members, self.sites, service_running=self.service_running)
        if self.disk_full:  # the service cannot write down who has answered since
            waiting_for = tuple(h for h in waiting_for if h.reason is not Reason.WORKING)
        return EntryView(
            state=entry.state,
            submitted=entry.submitted,
            submitted_by=entry.submitted_by,
            fingerprint=entry.proposal.roster.fingerprint,
            approvals={s: responses.get(s, Response()).approval for s in entry.proposal.sites},
            roles=entry.standing.roles,
            stage=entry.standing.stage,
            done=entry.standing.done,
            waiting_for=waiting_for,
            held_by=self._held_by(entry),
            stop=entry.stop,
        )

    def _held_by(self, entry: Entry) -> str | None:
        if entry.state not in OPEN:
            return None
        if not self.service_running:
            return NOT_RUNNING
        if self.disk_full:
            return "space on the coordinator's disk"
        if self.running and self.running.number != entry.number:
            return f"study {self.running.study_id}, which is running"
        return None
