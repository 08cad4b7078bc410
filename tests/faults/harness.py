"""A coordinator and its sites as real daemons on loopback, with the default policy.

Short commands run through the real command line too, but in this process, to save their imports.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import tomli_w
from typer.testing import CliRunner

from sitecal.cli.main import app
from sitecal.demo.hospitals import Hospital, write_hospitals
from sitecal_client.release.manifest import load_manifest
from sitecal_server.service import actions
from tests.deployment import deploy
from tests.faults.relay import Relay, disclosures
from tests.small_study import HOSPITALS, quick_study, set_settings

COORDINATOR = "coordinator"
THREE = ("North", "South", "East")  # the largest first
FOURTH = Hospital("West", 70, (0.4, 0.3, 0.3), style=3.0, ambiguity=0.7)
STUDY = "5ca1ab1e0001"  # a release's name depends on its study's id
PATIENCE_S = 600  # only a test that fails waits this long
SITECAL = Path(sys.executable).with_name("sitecal")


def write_cohort(folder):
    return write_hospitals(folder, (*HOSPITALS[:3], FOURTH), seed=1)


@contextmanager
def deployment(root, cohort, sites=THREE, *, relayed=True):
    """Enrolled, and not yet running. No process, port or mount outlasts the block."""
    root.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        yield Deployment(root, *deploy(root, cohort, only=sites), stack, relayed=relayed)


class Deployment:
    def __init__(self, root, coordinator, sites, stack, *, relayed):
        self.root, self.sites, self.stack = root, sites, stack
        self.folders = {COORDINATOR: coordinator.root} | {n: f.root for n, f in sites.items()}
        self.processes, self.relays = {}, {}
        self.study = None
        port = int(coordinator.settings().address.rpartition(":")[2])
        for name, folder in sites.items() if relayed else ():
            self.relays[name] = relay = Relay(port, folder.ledger)
            stack.callback(relay.close)
            set_settings(folder, coordinator__address=relay.address)
        stack.callback(lambda: self.kill(*self.processes))

    def start(self, *names):
        for name in names or self.folders:
            with (self.root / f"{name}.log").open("ab") as log:
                self.processes[name] = subprocess.Popen(
                    [SITECAL, *self._arguments(name, "run")],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""},
                )

    def kill(self, *names):
        for name in names:
            process = self.processes.pop(name)
            process.kill()
            process.wait()

    def stop(self, name):
        self.processes[name].terminate()
        assert self.processes[name].wait(PATIENCE_S) == 0, self.log(name)
        del self.processes[name]

    def command(self, name, *words):
        result = CliRunner().invoke(app, self._arguments(name, *words), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    def submit(self, study_id=STUDY, **changes):
        file = self.root / "study.toml"
        study = quick_study(**changes).model_dump(mode="json", exclude_none=True)
        file.write_text(tomli_w.dumps(study))
        with mock.patch.object(actions, "secrets", SimpleNamespace(token_hex=lambda _: study_id)):
            self.command(COORDINATOR, "submit", file)
        self.study = study_id

    def approve(self, *names, options=()):
        for name in names or self.sites:
            self.wait(f"an offer to {name}", lambda n=name: self.status()["approvals"][n])
            digits = self.status()["fingerprint"]
            self.command(name, "approve", self.study, "--fingerprint", digits, *options)

    def begin(self, **changes):
        self.submit(**changes)
        self.start()
        self.approve()

    def status(self):
        [study] = json.loads(self.command(COORDINATOR, "status", self.study, "--json"))["studies"]
        return study

    def awaited(self):
        return {holdup["site"]: holdup["reason"] for holdup in self.status()["waiting_for"]}

    def sent(self, name, step):
        return [d for d in disclosures(self.sites[name].ledger) if d["step"] == step]

    def log(self, name):
        return (self.root / f"{name}.log").read_text()

    def wait(self, what, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not (found := condition()):
            for name, process in self.processes.items():
                assert process.poll() is None, f"{name} ended by itself:\n{self.log(name)[-3000:]}"
            assert time.monotonic() < deadline, f"Waited in vain for {what}: {self.status()}"
            time.sleep(0.5)
        return found

    def reach(self, name, trap):
        """Until the site has answered that step, and the coordinator waits for it alone."""
        self.wait(f"{name} to answer '{trap.step}'", trap.sprung.is_set)
        if trap.step != "offer":  # which the coordinator does not wait for
            self.wait(f"status to name {name}", lambda: set(self.awaited()) == {name})

    def stopped(self):
        """The cause, as `status` gives it."""
        stop = self.wait("the study to stop", lambda: self.status()["stop"])
        return stop["cause"]

    def finish(self):
        """Each remaining site's release. Every ledger verifies, and no daemon met a surprise."""
        self.wait("the study to finish", lambda: self.status()["state"] == "finished")
        for name in self.sites:
            assert "The ledger is intact" in self.command(name, "ledger", "--verify")
        for name in self.folders:
            assert "Traceback" not in self.log(name), self.log(name)[-3000:]
        return {name: load_manifest(self.sites[name]).name for name in self.status()["approvals"]}

    def _arguments(self, name, *words):
        side = COORDINATOR if name == COORDINATOR else "site"
        return [side, *map(str, words), "--dir", str(self.folders[name])]
