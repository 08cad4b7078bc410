"""A running coordinator and real sites in threads, over the real transport on loopback."""

import threading
from contextlib import ExitStack

from sitecal_client.approvals import Approvals
from sitecal_client.ledger import Ledger
from sitecal_client.release.release import load_release
from sitecal_client.site import Site
from sitecal_server.enrolment.port import open_public_port
from sitecal_server.service import actions
from sitecal_server.service.coordinator import open_coordinator
from sitecal_server.service.pace import Pace
from sitecal_server.service.run import running_service
from sitecal_server.service.status import audit_log, status
from sitecal_shared.protocol import wire
from sitecal_shared.protocol.proposal import Approval
from tests.deployment import enrol_cohort, make_coordinator, serving
from tests.server.link.loopback import until
from tests.small_study import quick_study, set_settings

THREE = ["East", "North", "South"]
BRISK = Pace(look_s=0.05, offer_s=0.05, answer_s=5, disk_s=0.05, first_retry_s=600)


class Hospitals(ExitStack):
    """Leaving it stops whatever it started."""

    def __init__(self, root, cohort, names):
        super().__init__()
        self.folder = make_coordinator(root / "coordinator")
        with open_public_port(self.folder):
            self.sites = enrol_cohort(self.folder, cohort, root / "sites", only=names)
        self.coordinator = self.enter_context(open_coordinator(self.folder))
        self._service = self.enter_context(ExitStack())
        self._serving = {name: self.enter_context(ExitStack()) for name in names}
        self.asked = {name: [] for name in names}  # the name of every step that reached each site
        self._holds = {}
        self.callback(self.release)

    def start(self, pace=BRISK):
        self.service = self._service.enter_context(running_service(self.folder, pace))

    def stop(self):
        self._service.close()

    def move_to(self, folder):
        self.folder, self.coordinator = folder, self.enter_context(open_coordinator(folder))

    def connect(self, *names):
        for name in names or self.sites:
            self._serving[name].enter_context(serving(self.sites[name], self._handler(name)))

    def disconnect(self, name):
        self._serving[name].close()

    def hold(self, name, step, *, nth=1):
        """The site sits on that request until `release`. Returns an event, set when it arrives."""
        self._holds[name] = step, nth, threading.Event(), threading.Event()
        return self._holds[name][2]

    def release(self):
        while self._holds:
            self._holds.popitem()[1][3].set()

    def _handler(self, name):
        site = Site(self.sites[name])

        def handle(message):
            step = wire.unpack(message, wire.Request)[0].step
            if step != "drift":  # which comes whenever the coordinator is idle
                self.asked[name].append(step)
            hold = self._holds.get(name)
            if hold and hold[:2] == (step, self.asked[name].count(step)):
                hold[2].set()
                hold[3].wait()
            return site.handle(message)

        return handle

    def submit(self, sites=(), *, approved=True, **changes):
        proposal = actions.submit(
            self.coordinator, quick_study(**changes), sites=sites, actor="ann"
        )
        if approved:
            self.approve(proposal)
        return proposal

    def approve(self, proposal, *names, decision=Approval.APPROVED, **consent):
        for name in names or proposal.sites:
            approvals = Approvals(self.sites[name])
            offered = approvals.receive(proposal, self.sites[name].settings())
            approvals.decide(offered, decision, by="a test", **consent)

    def set_everywhere(self, **changes):
        for folder in self.sites.values():
            set_settings(folder, **changes)

    def view(self, proposal):
        [study] = status(self.coordinator, proposal.id).studies
        return study

    def reaches(self, proposal, condition):
        """The first view that meets the condition, which may be just a state."""
        met = condition if callable(condition) else lambda view: view.state == condition
        views = []
        try:
            until(lambda: views.append(self.view(proposal)) or met(views[-1]))
        except AssertionError:
            raise AssertionError(views[-1].model_dump_json(indent=1)) from None
        return views[-1]

    def waits_for(self, proposal, **reasons):
        return self.reaches(
            proposal, lambda v: {h.site: h.reason for h in v.waiting_for} == reasons
        )

    def events(self):
        return [(event.actor, event.action) for event in audit_log(self.coordinator)]

    def ledger(self, name):
        return [entry.disclosure for entry in Ledger(self.sites[name].ledger).entries]

    def releases(self, names=THREE):
        return {name: load_release(self.sites[name]).name for name in names}
