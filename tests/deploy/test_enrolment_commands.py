"""The enrolment commands as an operator types them, and a study on what they make."""

import re
import threading
from contextlib import ExitStack
from functools import partial

from typer.testing import CliRunner

from sitecal.cli.main import app
from sitecal.simulation.folders import approved_proposal
from sitecal_client.enrolment.probe import probe
from sitecal_client.folder import SiteFolder
from sitecal_client.site import Site
from sitecal_server.enrolment.port import open_public_port
from sitecal_server.enrolment.registry import Registry
from sitecal_server.folder import CoordinatorFolder
from sitecal_server.rounds.study import run_study
from tests.deployment import deploy, free_port, serving
from tests.small_study import direct_link, quick_study, site_folders


def run(*words, status=0, typed=None):
    result = CliRunner().invoke(app, list(map(str, words)), input=typed, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_a_site_joins_renews_and_leaves_by_the_commands(tmp_path):
    coordinator, site = CoordinatorFolder(tmp_path / "hub"), SiteFolder(tmp_path / "north")
    hub, north, file = ("--dir", coordinator.root), ("--dir", site.root), tmp_path / "invitation"
    address = ("--address", f"127.0.0.1:{free_port()}")
    run("coordinator", "init", *hub, *address, "--key", file, status=2)
    run("coordinator", "init", *hub, *address)

    def authority(output):
        return re.search(r"Its authority: ([\d ]{47})", output)[1]

    with open_public_port(coordinator):
        invited = run("coordinator", "invite", "[red]North", *hub, "--out", file, "--days", 2)
        data = "--cases", tmp_path, "--features", tmp_path, "--label-column", "Dx"
        joined = run("site", "join", file, *north, *data)
        assert "'[red]North'" in joined
        assert authority(joined) == authority(invited)
        assert site.settings().columns.label == "Dx"

        run("site", "renew", *north)
        assert authority(run("coordinator", "renew", *hub)) == authority(invited)
        new = authority(run("coordinator", "renew", *hub, "--new-authority"))
        run("site", "trust", coordinator.tls_files.ca_certificate, *north, "--fingerprint", new)
        run("site", "leave", *north, typed="n\n", status=1)
        assert probe(site).key_accepted
        assert "has been told" in run("site", "leave", *north, "--yes")

        run("coordinator", "invite", "South", *hub, "--out", tmp_path / "south")
        run("coordinator", "revoke", "south", *hub)
    assert Registry(coordinator).invitations() == []


def one_at_a_time(site, lock=threading.Lock()):  # noqa: B008
    """Sites in one process share torch's random state."""

    def handle(request):
        with lock:
            return site.handle(request)

    return handle


def test_enrolled_sites_train_the_model_that_simulated_ones_do(cohort, tmp_path):
    names = ["North", "South", "East"]
    coordinator, folders = deploy(tmp_path, cohort, only=names)
    proposal = approved_proposal(folders, quick_study(), seed=0)
    assert proposal.roster == Registry(coordinator).roster()
    with open_public_port(coordinator) as superlink, ExitStack() as stack:
        for folder in folders.values():
            site = Site(folder)
            stack.enter_context(
                serving(folder, one_at_a_time(site), request_limit=site.request_limit)
            )
        superlink.run(partial(run_study, proposal=proposal), deadline_s=120)

    simulated = site_folders(cohort, tmp_path / "simulated", only=names)
    run_study(direct_link(simulated), proposal=approved_proposal(simulated, quick_study(), seed=0))
    for name in names:
        assert folders[name].predictions.read_text() == simulated[name].predictions.read_text()
