"""A coordinator's folder in any state, with synthetic sites and results, and its dashboard."""

import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from importlib.metadata import version

from sqlalchemy import insert

from sitecal_server.dashboard.app import create_dashboard
from sitecal_server.enrolment.tables import SITES
from sitecal_server.service import actions
from sitecal_server.service.coordinator import open_coordinator
from sitecal_server.store.queue import entries_of
from sitecal_server.store.records import Response, Standing, State, Stop
from sitecal_server.store.sightings import sighting_of
from sitecal_server.store.tables import DriftRow, StudyResults
from sitecal_shared.identity.roster import create_identity
from sitecal_shared.metrics.tables import tabulate
from sitecal_shared.metrics.verdicts import group_verdicts
from sitecal_shared.results import RoundLoss
from sitecal_shared.roles import DriftStatus, Role
from sitecal_shared.storage.locks import only_instance
from sitecal_shared.text import fold
from tests.deployment import make_coordinator
from tests.shared.metrics.cohorts import make_outcomes
from tests.shared.report.large import with_table
from tests.shared.report.studies import make_results
from tests.web import served


class Scene(ExitStack):
    """It holds the service's lock, but nothing works on the queue."""

    def __init__(self, root):
        super().__init__()
        self.folder = folder = make_coordinator(root / "coordinator")
        folder.settings_file.write_text("synthetic = true\n" + folder.settings_file.read_text())
        self.coordinator = self.enter_context(open_coordinator(folder))
        self.service = self.enter_context(ExitStack())
        self.service.enter_context(only_instance(folder.root, "a test"))
        self.web = create_dashboard(self.coordinator)
        self.url = self.enter_context(served(self.web))

    def enrol(self, *names, online=True, key_days=0, sitecal=None):
        then = time.time() - key_days * 86_400
        seen = datetime.now(UTC) - timedelta(hours=0 if online else 3)
        for name in names:
            key = create_identity(self.folder.root.parent / "keys" / name.encode().hex()[:200])
            row = {"name": name, "folded": fold(name), "identity": key, "node_key": key}
            row |= {"enrolled": then, "key_renewed": then, "state": "active"}
            with self.coordinator.registry.writing() as database:
                database.execute(insert(SITES).values(row))
            with self.coordinator.store.writing() as session:
                sighting = sighting_of(session, name)
                sighting.online, sighting.last_seen = online, seen
                sighting.version = sitecal or version("sitecal")

    def waiting(self, study, sites=(), **answers):
        proposal = actions.submit(self.coordinator, study, sites=sites, actor="ann")
        responses = {s: Response(approval=answers.get(s, "approved")) for s in proposal.sites}
        self.change(proposal, responses=responses)
        return proposal

    def running(self, study, sites=(), *, awaited=(), rounds_done=12):
        proposal = self.waiting(study, sites)
        rounds = range(1, rounds_done + 1)
        standing = Standing(
            stage=f"Training, round {rounds_done + 1} of {study.training.rounds}",
            done=0.1 + 0.65 * rounds_done / study.training.rounds,
            rounds_done=rounds_done,
            round_seconds=20,
            curve=[RoundLoss(round=n, training=1 / n, tuning=1 / n + n / 100) for n in rounds],
            roles=dict.fromkeys(proposal.sites, Role.TRAIN),
        )
        waits = {"awaited": tuple(awaited), "awaited_since": datetime.now(UTC)}
        self.change(proposal, state=State.RUNNING, standing=standing, **waits)
        return proposal

    def stopped(self, study, site):
        proposal = self.running(study, rounds_done=3)
        stop = Stop(
            cause=f"The study stopped at step 'train':\n  {site!r} has a full disk.",
            cure=f"To try at once: sitecal coordinator resume {proposal.id}\nOr exclude the site.",
            sites=(site,),
            retry_at=datetime.now(UTC) + timedelta(minutes=4),
        )
        self.change(proposal, state=State.STOPPED, stop=stop)
        return proposal

    def finished(self, study, sizes, *, secretive=()):
        """`sizes` gives each site's held-out patients. The secretive withhold every figure."""
        proposal = self.running(study, list(sizes), rounds_done=study.training.rounds)
        results, summaries = make_results(study, sizes, exact=False, test=True), []
        for seed, summary in enumerate(results.summaries):
            outcomes = make_outcomes(study, sizes[summary.name], seed)
            more = {"fairness": group_verdicts(tabulate(outcomes, study), study, smallest_cell=11)}
            if summary.name in secretive:
                nothing = dict.fromkeys(dict(summary.figures))
                figures = summary.figures.model_copy(update=nothing)
                more = {"figures": figures, "withheld_by_policy": (*nothing, "fairness", "drift")}
            summaries.append(summary.model_copy(update=more))
        results = results.model_copy(update={"summaries": tuple(summaries)})
        results = with_table(results, sizes) if study.publication else results
        with self.coordinator.store.writing() as session:
            session.add(StudyResults(study_id=proposal.id, results=results))
            [entry] = entries_of(session, proposal.id)
            entry.move_to(State.FINISHED)
            entry.standing = entry.standing.model_copy(update={"stage": None, "done": 1})
        return proposal

    def drift(self, proposal, site, status, *, hours_ago=0.05):
        answer = {"status": DriftStatus(status)}
        answer["answered"] = datetime.now(UTC) - timedelta(hours=hours_ago)
        with self.coordinator.store.writing() as session:
            session.merge(DriftRow(study_id=proposal.id, site=site, **answer))

    def change(self, proposal, **columns):
        with self.coordinator.store.writing() as session:
            entry = entries_of(session, proposal.id)[0]
            for name, value in columns.items():
                setattr(entry, name, value)
