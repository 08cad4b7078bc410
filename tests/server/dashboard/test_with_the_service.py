"""The dashboard as the service runs it, with real sites over the real transport."""

import logging
from dataclasses import replace

import tomli_w
from typer.testing import CliRunner

from sitecal.cli.main import app
from sitecal_server.dashboard.studies import proposal_of
from sitecal_server.service.outcomes import export
from sitecal_server.service.run import running_service
from sitecal_shared.web import serving
from sitecal_shared.web.access.roles import AccountRole
from sitecal_shared.web.access.store import Access
from tests.deployment import make_coordinator
from tests.server.link.loopback import until
from tests.server.service.hospitals import BRISK, THREE, Hospitals
from tests.small_study import quick_study, set_settings
from tests.web import PASSWORD, Person


def test_a_taken_port_never_stops_the_service_which_logs_its_url(tmp_path, monkeypatch, caplog):
    first, second, third = (make_coordinator(tmp_path / name) for name in "abc")
    text = third.settings_file.read_text()
    third.settings_file.write_text(text.replace('# listen = "loopback"', 'listen = "off"'))
    monkeypatch.setitem(serving.USUAL_PORTS, "dashboard", 0)
    caplog.set_level(logging.INFO)
    with running_service(first) as one:
        monkeypatch.setitem(serving.USUAL_PORTS, "dashboard", int(one.dashboard.split(":")[-1]))
        with running_service(second) as two, running_service(third) as off:
            assert two.dashboard != one.dashboard and off.dashboard is None
            assert Person(two.dashboard).get("/").headers["location"] == "/login"
            assert f"The dashboard is at {two.dashboard}" in caplog.messages


def test_a_study_from_submission_to_drift_is_shown_and_audited(cohort, tmp_path):
    with Hospitals(tmp_path, cohort, [*THREE, "West"]) as four:
        set_settings(four.sites["South"], policy__named_figures=["referred"])
        four.folder.settings_file.write_text(
            "synthetic = true\n" + four.folder.settings_file.read_text()
        )
        four.start(replace(BRISK, drift_s=0.1))
        four.connect()
        access, url = Access(four.folder.root), four.service.dashboard
        access.accounts.add("ada", AccountRole.ADMINISTRATOR, PASSWORD, by="a test")
        token, secret = access.tokens.issue("ada", AccountRole.ADMINISTRATOR, days=1, by="a test")
        api = Person(f"{url}/api/v1", headers={"authorization": f"Bearer {secret}"})
        ada = Person(url, "ada")

        def command(*words):
            words = ["coordinator", *map(str, words), "--dir", str(four.folder.root)]
            assert CliRunner().invoke(app, words).exit_code == 0

        def shown():
            return {site["name"]: site for site in api.get("/results").json()["shown"]["sites"]}

        text = tomli_w.dumps(quick_study().model_dump(mode="json", exclude_none=True))
        here = api.post("/studies", json={"text": text}).json()["location"]
        study = here.removeprefix("/studies/")
        command("cancel", study)
        assert ada.submit(f"{here}/resume").status_code == 303
        assert ada.submit(f"{here}/exclude", {"site": "West"}).status_code == 303
        assert "no results yet" in api.get(f"/results/{study}/results.json").json()["error"]
        proposal = proposal_of(four.coordinator, study)
        four.waits_for(proposal, **dict.fromkeys(THREE, "pending"))
        four.approve(proposal)
        assert four.reaches(proposal, "finished").roles == dict.fromkeys(THREE, "train")

        assert api.get(here).json()["admissible"] == ["West"]
        assert api.post(f"{here}/admit", json={"site": "West"}).status_code == 200
        four.reaches(proposal, lambda view: view.admissions[0].approvals["West"] == "pending")
        roster = four.coordinator.registry.roster(["West"])
        four.approve(proposal.model_copy(update={"roster": roster, "joining": True}))
        four.reaches(proposal, lambda view: view.admissions[0].state == "finished")
        until(lambda: all(site["drift"] for site in shown().values()))
        before = shown()
        assert {name: site["drift"]["status"] for name, site in before.items()} == {
            **dict.fromkeys(["East", "North", "West"], "not monitored"),
            "South": "withheld",
        }
        assert before["South"]["coverage"] == {"rate": None, "withheld": "the site’s policy"}
        rates = [site["coverage"]["rate"] for site in before.values()]
        assert {rate["total"] for rate in rates if rate} == {None}
        until(lambda: shown()["North"]["drift"]["answered"] > before["North"]["drift"]["answered"])
        assert [entry.step for entry in four.ledger("North")].count("drift") == 1

        for path in export(four.coordinator, study, tmp_path / "out", actor="ann"):
            assert ada.get(f"/results/{study}/{path.name}").content == path.read_bytes()
        assert "Synthetic data" in (tmp_path / "out" / "report.html").read_text()
        command("invite", "Fifth", "--out", tmp_path / "fifth")
        command("revoke", "Fifth")
        command("renew")
        actors = {event["action"]: event["actor"] for event in api.get("/audit").json()["events"]}
        assert actors["submit"] == actors["admit"] == f"ada (token {token.id})"
        assert actors["resume"] == actors["exclude"] == actors["download"] == "ada"
        for action in ("cancel", "invite", "revoke", "renew"):
            assert actors[action].endswith("(command line)")
