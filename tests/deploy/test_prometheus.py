"""A real Prometheus, with the shipped rules, watches both daemons on loopback."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress

import httpx
import pandas as pd
import yaml

from sitecal_client.approvals import Approvals
from sitecal_server.service import actions
from sitecal_server.service.coordinator import open_coordinator
from sitecal_shared.monitoring.health import is_serving
from sitecal_shared.protocol.proposal import Approval
from tests.deploy.tools import DEPLOY, PROJECT, program
from tests.deployment import deploy, free_port
from tests.small_study import quick_study, read_table, set_settings

PATIENCE_S = 180
SHIPPED = DEPLOY / "prometheus"
METRIC = r"sitecal_[a-z_]+"


class Prometheus:
    def __init__(self, folder, targets):
        """Only addresses, intervals and the rules' `for` times differ from the shipped files."""
        folder.mkdir()
        rules = (SHIPPED / "sitecal.rules.yml").read_text()
        (folder / "sitecal.rules.yml").write_text(re.sub(r"(?m)^( +for:) .*", r"\1 1s", rules))
        config = yaml.safe_load((SHIPPED / "prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        for job in config["scrape_configs"]:
            job["static_configs"] = [{"targets": [targets[job["job_name"]]]}]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        self.address = address()
        self.needs = {}  # each process that must stay up, by its log
        self.command = [
            program("prometheus"),
            f"--config.file={folder / 'prometheus.yml'}",
            f"--storage.tsdb.path={folder / 'data'}",
            f"--web.listen-address={self.address}",
        ]

    def ask(self, path, **params):
        url = f"http://{self.address}/api/v1/{path}"
        answer = httpx.get(url, params=params, trust_env=False, timeout=30)
        return answer.raise_for_status().json()["data"]

    def holds(self, query):
        with suppress(httpx.HTTPError):  # it is still starting
            return bool(self.ask("query", query=query)["result"])

    def wait_for(self, query):
        deadline = time.monotonic() + PATIENCE_S
        while not self.holds(query):
            for log, process in self.needs.items():
                assert process.poll() is None, log.read_text()
            assert time.monotonic() < deadline, f"never true: {query}"
            time.sleep(0.3)


def firing(alert, labels=""):
    return f'ALERTS{{alertname="{alert}", alertstate="firing", {labels}}}'


def address():
    return f"127.0.0.1:{free_port()}"


@contextmanager
def running(command, log, **variables):
    with log.open("w") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, env=os.environ | variables)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def test_prometheus_follows_a_study_and_alerts_when_the_site_goes_away(cohort, tmp_path):
    sides = ("coordinator", "site")
    metrics, health = ({side: address() for side in sides} for _ in range(2))
    prometheus = Prometheus(tmp_path / "prometheus", {f"sitecal-{s}": metrics[s] for s in sides})
    coordinator, sites = deploy(tmp_path, cohort, only=["North"])
    site, cases = sites["North"], sites["North"].settings().cases
    table = pd.read_parquet(cases)
    # Two labels for one patient: a fault whose details name them.
    pd.concat([table, table[:1].assign(slide="another", label="other")]).to_parquet(cases)
    watch = {"cases": str(cases), "features": str(cohort[1]), "every_seconds": 1}
    set_settings(site, policy__smallest_cohort=1, watch=watch)

    with ExitStack() as stack:
        stack.enter_context(running(prometheus.command, tmp_path / "prometheus.log"))
        daemons = {
            side: stack.enter_context(
                running(
                    [sys.executable, "-m", "sitecal", side, "run"],
                    tmp_path / f"{side}.log",
                    SITECAL_DIR=str(folder.root),
                    SITECAL_METRICS=metrics[side],
                    SITECAL_HEALTH=health[side],
                )
            )
            for side, folder in zip(sides, (coordinator, site), strict=True)
        }
        prometheus.needs = {tmp_path / f"{side}.log": daemons[side] for side in sides}
        operator = stack.enter_context(open_coordinator(coordinator))
        study = actions.submit(operator, quick_study(), sites=(), seed=0, actor="test").id
        prometheus.wait_for(firing("SitecalApprovalPending"))
        prometheus.wait_for(f'sitecal_study_waiting_for{{study="{study}", site="North"}}')
        assert all(map(is_serving, health.values()))

        approvals = Approvals(site)
        approvals.decide(approvals.find(study), Approval.APPROVED, by="test")
        prometheus.wait_for(firing("SitecalSiteFault", 'fault="input"'))
        prometheus.wait_for(firing("SitecalStudyStopped"))
        assert table["patient"].iloc[0] in site.last_error.read_text()
        table.to_parquet(cases)
        actions.resume(operator, study, actor="test")
        prometheus.wait_for('sitecal_studies{state="finished"} == 1')
        prometheus.wait_for("sitecal_rounds_total == 4")
        prometheus.wait_for("sum(sitecal_predictions) > 0")
        assert not prometheus.holds(f"{firing('SitecalSiteAbsent')} or {firing('SitecalDown')}")

        prometheus.needs.pop(tmp_path / "site.log").kill()
        prometheus.wait_for(firing("SitecalDown", 'job="sitecal-site"'))
        prometheus.wait_for(firing("SitecalSiteAbsent", 'site="North"'))
        series = prometheus.ask("series", **{"match[]": '{job=~"sitecal.*"}'})
        groups = prometheus.ask("rules")["groups"]
        daemons["coordinator"].terminate()
        assert daemons["coordinator"].wait(PATIENCE_S) == 0  # or systemd would call it a failure

    rules = [rule for group in groups for rule in group["rules"]]
    assert {rule["health"] for rule in rules} == {"ok"}
    exported = {re.sub("_bucket$", "", each["__name__"]) for each in series}
    assert set(re.findall(METRIC, " ".join(rule["query"] for rule in rules))) <= exported
    manual = (PROJECT / "docs" / "monitoring.md").read_text()
    assert set(re.findall(rf"(?m)^\| `({METRIC})", manual)) <= exported

    logs = [(tmp_path / f"{side}.log").read_text() for side in sides]
    assert all(log and all(map(json.loads, log.splitlines())) for log in logs)
    published = json.dumps(series) + "".join(logs)
    assert [each for each in read_table(cohort[0])["patient"] if each in published] == []
