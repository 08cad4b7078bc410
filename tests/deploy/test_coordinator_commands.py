"""The coordinator's commands, with `run` as a real process and sites in threads."""

import json
import re
import subprocess
import sys

import pytest
import safetensors.numpy
from typer.testing import CliRunner

from sitecal.cli.coordinator import following
from sitecal.cli.main import app
from sitecal.demo.hospitals import CLASSES
from sitecal_server.store.queue import entries_of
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
