"""Three sites, each its own process over TLS, validate a locked model and publish a table."""

import base64
import re
import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tomli_w
from typer.testing import CliRunner

from sitecal.cli.main import app
from sitecal.simulation.folders import approved_proposal
from sitecal_client.approvals import Approvals
from sitecal_client.ledger import Ledger
from sitecal_client.release.manifest import load_manifest
from sitecal_server.dashboard.app import create_dashboard
from sitecal_server.rounds.study import run_study
from sitecal_server.service.coordinator import open_coordinator
from sitecal_server.service.metrics import MeteredLink
from sitecal_server.service.run import running_service
from sitecal_shared.protocol import wire
from sitecal_shared.results import Results, SiteResults
from sitecal_shared.storage.documents import load_document
from tests.deployment import invitation_for, make_coordinator, seeded_site
from tests.external_study import LOCKED, STUDY, external_sites, external_study, tables
from tests.faults.harness import PATIENCE_S
from tests.server.link.loopback import until
from tests.server.service.hospitals import BRISK
from tests.small_study import RecordingLink, direct_link, read_table, set_settings
from tests.web import Person, served


def sitecal(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    root, messages, exchange = tmp_path_factory.mktemp("external"), [], MeteredLink.exchange
    home, sites, previews = make_coordinator(root / "coordinator"), {}, {}
    set_settings(home, synthetic=True)

    def recorded(link, requests, *, reply_limit):
        replies = exchange(link, requests, reply_limit=reply_limit)
        messages.extend([*requests.values(), *replies.values()])
        return replies

    with ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setattr(MeteredLink, "exchange", recorded)
        stack.enter_context(running_service(home, BRISK))
        for name, cases in tables().items():
            site = sites[name] = seeded_site(root / name)
            cases.to_csv(own := root / f"{name}.csv", index=False)
            sitecal("site", "join", invitation_for(home, name), "--dir", site.root, "--cases", own)
            set_settings(site, external=[LOCKED])
            daemon = [sys.executable, "-m", "sitecal", "site", "run", "--dir", site.root]
            stack.callback(stack.enter_context(subprocess.Popen(daemon)).kill)
        study = root / "study.toml"
        study.write_text(tomli_w.dumps(STUDY | {"publication": {"groups": ["sex"]}}))
        printed = sitecal("coordinator", "submit", study, "--dir", home.root)
        study_id = re.search(r"study ([0-9a-f]{12})", printed)[1]
        fingerprint = re.search(r"fingerprint: (.*)", printed)[1]
        for name, site in sites.items():
            until(Approvals(site).pending, PATIENCE_S)
            given = study_id, "--dir", site.root, "--fingerprint", fingerprint
            previews[name] = sitecal("site", "approve", *given)
        sitecal("coordinator", "status", study_id, "--wait", "--dir", home.root)
        sitecal("coordinator", "export", study_id, "--dir", home.root, "--out", root / "out")
    return SimpleNamespace(
        id=study_id, home=home, sites=sites, previews=previews, messages=messages, out=root / "out"
    )


def secrets(site, study_id):
    """By kind, the bytes in which each thing that must stay at the site would appear."""
    cases = read_table(site.study(study_id).predictions)
    scores = cases.filter(like="p_").to_numpy(float).ravel()
    own = load_document(site.study(study_id).results, SiteResults).held_out
    thresholds = re.findall(r"0\.\d{12,}", load_manifest(site).calibration.model_dump_json())
    floors = "".join(floor.model_dump_json() for floor in load_manifest(site).floors)
    confusion = np.load(site.study(study_id).tables("held-out"))["confusion"]
    return {
        "ids": [patient.encode() for patient in cases["patient"]],
        "probabilities": [
            form for p in scores for form in (f"{p:.14f}"[:12].encode(), p.tobytes())
        ],
        "thresholds": [number.encode() for number in thresholds if number not in floors],
        "exact rates": [str(rate.low)[:12].encode() for rate in (own.coverage, own.accuracy)],
        "own counts": [confusion.astype(np.uint64).tobytes()],
    }


def found_in(contents, wanted):
    arrays = (re.findall(rb"k05VTVBZ[A-Za-z0-9+/]+=*", content) for content in contents)
    decoded = [base64.b64decode(text) for texts in arrays for text in texts]
    everything = b"\n".join([*contents, *decoded])
    return {kind for kind, forms in wanted.items() if any(form in everything for form in forms)}


def files(*folders):
    return [path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()]


def test_the_report_holds_the_approved_table(done):
    table = pd.read_csv(done.out / "publication.csv").fillna({"level": "", "withheld": ""})
    counts = table.set_index(["site", "variable", "level"])["patients"].sort_index()
    assert (
        counts["North", "Patient flow"].to_dict().items() >= {"listed": 420, "trained": 17}.items()
    )
    # South's 7 chromophobe patients would follow from the federation's sum and the others' cells.
    assert {site: list(counts[site, "Diagnosis"]) for site in done.sites} == {
        "East": [83, 108],
        "North": [190, 190],
        "South": [90, 65],
    }
    assert counts["South", "Patient flow"][["listed", "unlabelled"]].isna().all()
    assert not table["patients"].between(1, 10).any()
    assert table.query("part == 'metrics'")["low"].count() == 3 * 5
    assert "Exact counts of held-out patients by sex" in done.previews["South"]

    results = load_document(done.out / "results.json", Results)
    assert results.held_out.coverage.high >= 0.9
    for summary in results.summaries:
        assert summary.guaranteed
        assert not any((*dict(summary.figures).values(), *summary.fairness))
        sent = {
            e.disclosure.step: e.disclosure for e in Ledger(done.sites[summary.name].ledger).entries
        }
        assert sent["publish"].content == summary.published.model_dump(mode="json")
    assert "108 together" in (done.out / "report.html").read_text()
    assert "Reported labels wrong" in (done.out / "forest.svg").read_text()
    assert (done.out / "forest.pdf").read_bytes().startswith(b"%PDF")
    assert not (done.out / "model.safetensors").exists()


def test_the_coordinator_holds_and_hears_nothing_finer(done):
    held = [*files(done.home.root, done.out), *done.messages]
    for site in done.sites.values():
        assert not found_in(held, secrets(site, done.id))
    replies = (wire.unpack(m, wire.Reply)[0] for m in done.messages if b'"protocol"' not in m)
    fields = {field for reply in replies for field in reply.status or ()}
    assert fields - {"status"} == {
        *("approval", "version", "role", "size", "space", "weights", "latent", "signed"),
        *("adaptation", "guaranteed", "figures", "fairness", "withheld_by_policy"),
        *("outline", "signature", "smallest_cell", "refused", "flow", "characteristics", "metrics"),
    }


def test_that_search_finds_each_kind_of_secret_where_it_is(done, tmp_path):
    folders = external_sites(tmp_path)
    unmasked = RecordingLink(direct_link(folders, masked=False))
    run_study(unmasked, approved_proposal(folders, external_study(), seed=0))
    heard = [reply for _, replies in unmasked.exchanges for reply in replies.values()]
    wanted = secrets(done.sites["South"], done.id)
    assert found_in(heard, wanted) == {"own counts"}
    assert found_in(files(done.sites["South"].root), wanted) >= set(wanted) - {"own counts"}


def test_the_dashboard_shows_and_serves_the_table(done):
    with open_coordinator(done.home) as coordinator, served(create_dashboard(coordinator)) as url:
        viewer = Person(url, "viewer")
        page = viewer.get("/results").text
        assert "108 together" in page
        assert "Forest plot" in page
        csv = viewer.get(f"/results/{done.id}/publication.csv").content
        assert csv == (done.out / "publication.csv").read_bytes()
        assert viewer.get(f"/results/{done.id}/model.safetensors").status_code == 404
