"""Each file in deploy/, checked by its own tool. No container or service is started."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.deploy.tools import DEPLOY, PROJECT, program, run

SIDES = ("site", "coordinator")
RULES = DEPLOY / "prometheus" / "sitecal.rules.yml"


def test_promtool_accepts_the_configuration_and_every_alert_has_a_passing_test():
    promtool, tests = program("promtool"), RULES.with_suffix(".test.yml")
    run(promtool, "check", "config", RULES.with_name("prometheus.yml"))
    run(promtool, "test", "rules", tests)
    groups = yaml.safe_load(RULES.read_text())["groups"]
    alerts = {rule["alert"] for group in groups for rule in group["rules"]}
    assert alerts == {
        case["alertname"]
        for test in yaml.safe_load(tests.read_text())["tests"]
        for case in test["alert_rule_test"]
        if case["exp_alerts"]
    }
    manual = (PROJECT / "docs" / "monitoring.md").read_text()
    assert [alert for alert in alerts if f"`{alert}`" not in manual] == []


@pytest.mark.parametrize("side", SIDES)
def test_systemd_accepts_the_unit_and_finds_it_hardened(side, tmp_path):
    analyze, name = program("systemd-analyze"), f"sitecal-{side}.service"
    unit = tmp_path / name
    text = (DEPLOY / "systemd" / name).read_text()
    unit.write_text(text.replace("/opt/sitecal/bin", str(Path(sys.executable).parent)))
    # An unknown key is only a warning, so nothing at all may be said of this unit.
    assert name not in run(analyze, "verify", unit)
    run(analyze, "security", "--offline=true", "--threshold=20", unit)


def test_the_sites_unit_leaves_its_gpu_within_reach():
    lines = (DEPLOY / "systemd" / "sitecal-site.service").read_text().splitlines()
    keys = {line.partition("=")[0] for line in lines}
    assert not keys & {"PrivateDevices", "ProcSubset", "MemoryDenyWriteExecute"}
    assert "DeviceAllow=char-nvidia* rwm" in lines


def test_sysusers_makes_each_units_user_with_its_state_folder_as_home(tmp_path):
    (tmp_path / "etc").mkdir()
    run(program("systemd-sysusers"), f"--root={tmp_path}", DEPLOY / "systemd/sitecal.sysusers.conf")
    users = [line.split(":") for line in (tmp_path / "etc/passwd").read_text().splitlines()]
    homes = {user[0]: user[5] for user in users}
    for side in SIDES:
        lines = (DEPLOY / "systemd" / f"sitecal-{side}.service").read_text().splitlines()
        unit = dict(line.split("=", 1) for line in lines if "=" in line)
        assert homes[unit["User"]] == f"/var/lib/{unit['StateDirectory']}"


def compose():
    """Version 2 or later, as Docker's plugin or by itself."""
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]):
            asked = subprocess.run([*command, "version"], capture_output=True, text=True)
            if "Docker Compose version" in asked.stdout:
                return command
    return pytest.skip("docker compose is not installed")


def test_compose_accepts_the_file_and_only_the_coordinator_has_a_public_port():
    every = "--profile", "*", "config", "--format", "json"
    services = json.loads(run(*compose(), "--file", DEPLOY / "compose.yaml", *every))["services"]
    public = {
        name: [port["target"] for port in service["ports"] if port.get("host_ip") != "127.0.0.1"]
        for name, service in services.items()
    }
    assert public == {"coordinator": [8443], "site": [], "site-cpu": []}
    for service in services.values():
        assert (service["read_only"], service["cap_drop"]) == (True, ["ALL"])
        assert Path(service["build"]["context"], service["build"]["dockerfile"]).is_file()
    assert "gpu" in json.dumps(services["site"]["deploy"])
    assert "gpu" not in json.dumps(services["site-cpu"].get("deploy"))
