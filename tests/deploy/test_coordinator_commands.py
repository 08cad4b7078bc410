"""The coordinator's commands, with `run` as a real process and sites in threads."""

import json
import re
import subprocess
import sys
from datetime import UTC, datetime

import pytest
import safetensors.numpy
from typer.testing import CliRunner

from sitecal.cli.coordinator import following
from sitecal.cli.main import app
from sitecal.demo.hospitals import CLASSES
from sitecal_server.store.queue import entries_of
from sitecal_server.store.records import State, Stop
from sitecal_shared.errors import SitecalError
from tests.server.service.hospitals import THREE, Hospitals
from tests.small_study import QUICK

NAME = "[red]Kidney[/red] <b>"


@pytest.fixture
def three(cohort, tmp_path):
    with Hospitals(tmp_path, cohort, THREE) as hospitals:
        yield hospitals


def command(hospitals, *arguments, code=0):
    given = ["coordinator", *map(str, arguments), "--dir", str(hospitals.folder.root)]
    user = {"LOGNAME": "sitecal", "SUDO_USER": "ann"}
    result = CliRunner().invoke(app, given, env=user, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def submit(hospitals, *options):
    study = hospitals.folder.root.parent / "study.toml"
    study.write_text(f"name = {json.dumps(NAME)}\nclasses = {json.dumps(CLASSES)}\n")
    quick = [f"--set={key}={value}" for key, value in QUICK.items()]
    printed = command(hospitals, "submit", study, *quick, *options).output
    with hospitals.coordinator.store.reading() as session:
        [entry] = entries_of(session, re.search(r"study ([0-9a-f]{12})", printed)[1])
    assert entry.proposal.roster.fingerprint in printed
    return entry.proposal


def run(hospitals):
    given = [sys.executable, "-m", "sitecal", "coordinator", "run", "--dir", hospitals.folder.root]
    process = hospitals.enter_context(subprocess.Popen(given, stderr=subprocess.PIPE, text=True))
    hospitals.callback(process.kill)
    return process


def test_a_study_outlasts_kill_9_and_is_exported(three, tmp_path):
    proposal = submit(three)
    three.approve(proposal)
    arrived = three.hold("North", "train", nth=3)
    service = run(three)
    three.connect()
    assert arrived.wait(120)
    three.waits_for(proposal, North="working")
    shown = command(three, "status").output
    assert "Running: Training, round 3 of 4. 2 of 4 rounds are done." in shown
    assert "Waits for North, which has not yet answered" in shown
    assert NAME in shown
    second = run(three)
    assert "already running" in second.communicate()[1]
    assert second.returncode == 2

    service.kill()
    service.wait()
    shown = command(three, "status").output
    assert "The service is not running." in shown
    assert "Interrupted: Training, round 3 of 4." in shown
    three.release()
    service = run(three)
    [study] = json.loads(command(three, "status", "--wait", "--json").stdout)["studies"]
    assert (study["state"], len(study["curve"])) == ("finished", 4)
    assert three.asked["East"].count("moments") == 1

    service.terminate()
    log = [json.loads(line) for line in service.communicate()[1].splitlines()]
    assert (service.returncode, log[-1]["message"]) == (0, "The coordinator has stopped.")
    assert {event["level"] for event in log} <= {"info", "warning"}

    command(three, "export", NAME, "--out", tmp_path / "out")
    assert safetensors.numpy.load_file(tmp_path / "out/model.safetensors")[
        "training.kept_weights"
    ].any()
    assert "North" in (tmp_path / "out/report.html").read_text()
    assert re.search(
        rf"ann as sitecal \(command line\)  export  {proposal.id}", command(three, "audit").output
    )


def test_decisions_need_no_service_and_waiting_in_vain_exits_1(three, monkeypatch, tmp_path):
    monkeypatch.setattr(following, "RESTART_S", 0)
    proposal = submit(three, "--site", "north", "--site", "East", "--seed", 3)
    assert (proposal.sites, proposal.seed) == (["East", "North"], 3)
    assert "which is not running" in command(three, "status", "--wait", code=1).output
    assert "Sites: North\n" in command(three, "exclude", proposal.id, "East").output
    command(three, "cancel", proposal.id)
    assert "Cancelled." in command(three, "status", proposal.id, "--wait", code=1).output
    command(three, "resume", proposal.id)
    assert three.view(proposal).state == "waiting"
    command(three, "cancel", proposal.id)
    command(three, "backup", "--out", tmp_path / "backup")
    command(three, "delete", proposal.id, code=1)  # nobody said yes
    command(three, "delete", proposal.id, "--yes")
    assert "There are no studies" in command(three, "status").output


def test_submit_states_the_guarantee_and_warns_of_too_few_sites(three, tmp_path):
    study = tmp_path / "two.toml"
    study.write_text('name = "two"\nclasses = ["A", "B"]')
    with pytest.raises(SitecalError, match=r"(?s)in the options:.*0.1 for 90%"):
        command(three, "submit", study, "--set", "calibration.alpha=0.9")
    said = command(three, "submit", study, "--set", "calibration.alpha=0.05").output
    assert "at least 95% of patients" in said and "cannot train" not in said
    assert (
        "With 2 sites, this study cannot train" in command(three, "exclude", "two", "East").output
    )
    assert command(three, "cancel", "two").output.startswith("Cancelled study ")
    assert (
        "With 1 site, this study cannot train"
        in command(three, "submit", study, "--site", "East").output
    )


@pytest.mark.parametrize(("after", "code"), [(State.FINISHED, 0), (State.STOPPED, 1)])
def test_waiting_on_a_stopped_study_lasts_until_its_next_try(three, monkeypatch, after, code):
    proposal = submit(three)

    def move(state, cause):
        stop = Stop(cause=cause, cure="", sites=("North",), retry_at=datetime.now(UTC))
        with three.coordinator.store.writing() as session:
            entries_of(session, proposal.id)[0].move_to(state, stop if state == "stopped" else None)

    move(State.STOPPED, "The old cause.")
    shown = command(three, "status").output
    assert re.search(rf"North .*{proposal.id} fault", shown)
    monkeypatch.setattr(following.time, "sleep", lambda _: move(after, "A new cause."))
    shown = command(three, "status", "--wait", code=code).stdout
    assert "The old cause." not in shown and ("A new cause." in shown) == bool(code)
