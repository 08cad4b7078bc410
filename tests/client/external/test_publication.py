"""What sites publish, refuse and approve."""

import re
import shutil
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest
from rich.console import Console
from sklearn.metrics import roc_auc_score

from sitecal.simulation.folders import approve_everywhere, approved_proposal, proposal_for
from sitecal_client.approvals import Approvals
from sitecal_client.ledger import Ledger
from sitecal_client.preview import preview
from sitecal_client.site import Site
from sitecal_server.asking import SitesFailed
from sitecal_server.federation import Federation
from sitecal_server.link.direct import DirectLink
from sitecal_server.rounds.study import admit_site, run_study
from sitecal_shared.protocol import wire
from sitecal_shared.protocol.publication import PublishTable
from sitecal_shared.publication.table import Flow
from sitecal_shared.report.html import render_report
from sitecal_shared.report.publication import PublicationTable
from sitecal_shared.report.terminal import summary_table
from sitecal_shared.results import SiteResults
from sitecal_shared.storage.documents import load_document
from sitecal_shared.study import Study
from tests.external_study import (
    CLASSES,
    external_sites,
    external_study,
    run_external,
    table,
    tables,
)
from tests.small_study import direct_link, set_settings


def published(outcome):
    return {summary.name: summary.published for summary in outcome.results.summaries}


def figures(own):
    return {(each.metric, each.of_class): each.figure for each in own.metrics}


def test_exact_figures_need_both_the_study_and_every_site(tmp_path):
    folders = external_sites(tmp_path)
    metrics = ["auroc", "accuracy", "balanced_accuracy", "sensitivity", "coverage"]
    asked = {"smallest_cell": 1, "metrics": metrics}
    for name in ("East", "North"):
        set_settings(folders[name], policy__smallest_published_cell=1)
    coarse = figures(published(run_external(folders, publication=asked))["East"])
    set_settings(folders["South"], policy__smallest_published_cell=1)
    found = published(run_external(folders, publication=asked))
    assert [cell.patients for cell in found["South"].characteristics[0]] == [90, 58, 7]

    exact = figures(found["East"])
    own = load_document(folders["East"].root / "results.json", SiteResults).held_out
    for metric in ("accuracy", "balanced_accuracy", "coverage"):
        truth, shown = getattr(own, metric), exact[metric, None]
        assert shown.least == shown.most == pytest.approx(truth.value, abs=0.001)
        assert (shown.low, shown.high) == pytest.approx((truth.low, truth.high), abs=0.003)
    ranged = coarse["accuracy", None]
    assert ranged.least <= own.accuracy.value + 0.001 <= ranged.most + 0.002
    assert ranged.most - ranged.least > 3.9 / 191
    cases, auroc = tables()["East"], exact["auroc", None]
    areas = [roc_auc_score(cases["label"] == name, cases[f"p_{name}"]) for name in CLASSES]
    assert auroc.least == pytest.approx(sum(areas) / 3, abs=0.005)
    assert auroc.low < auroc.least < auroc.high


def test_a_perfect_auroc_still_has_an_interval(tmp_path):
    cases = table("East", (20, 20, 20, 0, 0), seed=0)
    for name in CLASSES:
        cases[f"p_{name}"] = 0.7 * (cases["label"] == name) + 0.3 * cases[f"p_{name}"]
    folders = external_sites(tmp_path, {"East": cases})
    auroc = figures(published(run_external(folders, publication={}))["East"])["auroc", None]
    assert auroc.low < 0.97 < auroc.least == 1


def test_a_rare_class_widens_a_mean_auroc_by_its_share_alone(tmp_path):
    cases = table("East", (140, 45, 15, 0, 0), seed=0)
    for name in CLASSES:
        cases[f"p_{name}"] = 0.7 * (cases["label"] == name) + 0.3 * cases[f"p_{name}"]
    folders = external_sites(tmp_path, {"East": cases})
    auroc = figures(published(run_external(folders, publication={}))["East"])["auroc", None]
    assert 0.94 <= auroc.low <= 0.97


def test_the_report_marks_a_partial_auroc_and_claims_nothing_that_was_not_done(tmp_path):
    folders = external_sites(tmp_path)
    results = run_external(folders, publication={}).results
    shown = PublicationTable.of(results)
    assert [row.site for row in shown.rows if row.fewer_classes] == ["South"]
    texts = set(ElementTree.fromstring(shown.file("forest.svg")).itertext())
    printed = {f"{row.estimate} ({row.interval})" for row in shown.rows if row.figure}
    assert {"East (n = 191)", "Federation", f"~{results.held_out.auroc:.2f}", *printed} <= texts

    page = render_report(results)
    assert "†" in page
    assert "looks unlike the training data" not in page
    console = Console(record=True, width=100)
    console.print(summary_table(results))
    (east,) = (line for line in console.export_text().splitlines() if "East" in line)
    assert " -" not in east

    asked = preview(folders["East"], proposal_for(folders, external_study(publication={}), seed=0))
    said = [*asked.named, *asked.summed]
    said += [entry.disclosure.what for entry in Ledger(folders["East"].ledger).entries]
    assert not [line for line in said if "embeddings" in line or "rounded" in line]


def test_the_manuals_examples_make_one_study():
    manual = (Path(__file__).parents[3] / "docs/external-validation.md").read_text()
    blocks = re.findall(r"```toml\n(.*?)```", manual, flags=re.DOTALL)
    study = "".join(block for block in blocks if "[[external]]" not in block)
    assert Study.model_validate(tomllib.loads(study)).publication.groups == ("sex",)


def test_what_one_site_refuses_cannot_be_had_by_subtraction(tmp_path):
    given = tables() | {"West": table("West", (40, 40, 40, 0, 0), seed=5)}
    folders = external_sites(tmp_path, given)
    set_settings(folders["North"], policy__published_parts=["flow", "classes"])
    outcome = run_external(folders, publication={"groups": ["sex"]})
    found = published(outcome)
    assert found["North"].refused == ("groups", "metrics")
    assert sum(bool(own.metrics) for own in found.values()) == 1
    assert sum(bool(own.characteristics[1]) for own in found.values()) == 1
    assert found["North"].flow[Flow.TRAINED] == 17
    reasons = {row.withheld for row in PublicationTable.of(outcome.results).rows}
    assert reasons == {"", "policy", "small cells"}


def test_a_size_band_does_not_count_withheld_patients(tmp_path):
    """48 are published, so a band of 11 to 49 would otherwise say that one more is unlabelled."""
    sizes = []
    for unlabelled in (1, 9):
        cases = table("East", (16, 16, 16, unlabelled, 0), seed=0)
        folders = external_sites(tmp_path / str(unlabelled), {"East": cases})
        sizes.append(run_external(folders, publication={}).results.summaries[0].size)
    assert sizes[0] == sizes[1]


def test_a_table_is_shown_and_never_approved_by_roster_alone(tmp_path):
    folders = external_sites(tmp_path)
    east, study = folders["East"], external_study(publication={"groups": ["sex"]})
    proposal = proposal_for(folders, study, seed=0)
    set_settings(east, policy__approved_rosters=[proposal.roster.fingerprint])
    plain = proposal_for(folders, external_study(), seed=0)
    assert Approvals(east).receive(plain, east.settings()).approval == "approved"
    assert not preview(east, plain).publication
    assert Approvals(east).receive(proposal, east.settings()).approval == "pending"
    shown = preview(east, proposal)
    assert (
        "Exact counts of held-out patients by sex: female; male; Not reported." in shown.publication
    )
    assert not any("weights" in line for line in shown.summed)
    set_settings(east, policy__approve_publications=True)
    assert Approvals(east).receive(proposal, east.settings()).approval == "approved"


def test_a_site_publishes_only_on_every_site_s_own_outline(tmp_path, monkeypatch):
    tell = Federation.tell

    def as_if_all_could_show_all(federation, step):
        if isinstance(step, PublishTable):
            full = step.outlines[1].outline.model_copy(update={"site": "South"})
            forged = step.outlines[2].model_copy(update={"outline": full})
            step = PublishTable(outlines=(*step.outlines[:2], forged))
        return tell(federation, step)

    monkeypatch.setattr(Federation, "tell", as_if_all_could_show_all)
    folders = external_sites(tmp_path)
    proposal = approved_proposal(folders, external_study(publication={}), seed=0)
    with pytest.raises(SitesFailed) as failure:
        run_study(direct_link(folders), proposal)
    assert failure.value.faults == dict.fromkeys(folders, "keys")


@pytest.mark.parametrize("lost", [False, True])
def test_a_restart_before_publishing_ends_in_the_same_table(tmp_path, lost):
    undisturbed = published(run_external(external_sites(tmp_path / "calm"), publication={}))
    folders = external_sites(tmp_path)
    proposal = approved_proposal(folders, external_study(publication={}), seed=0)
    sites, restarts = {name: Site(folder) for name, folder in folders.items()}, ["publish"]

    def south(message):
        if wire.unpack(message, wire.Request)[0].step in restarts:
            restarts.clear()
            if lost:
                shutil.rmtree(folders["South"].study(proposal.id).root)
            sites["South"] = Site(folders["South"])
        return sites["South"].handle(message)

    link = DirectLink({name: site.handle for name, site in sites.items()} | {"South": south})
    assert published(run_study(link, proposal)) == undisturbed
    assert not restarts


def test_a_later_site_adds_its_own_row(tmp_path):
    folders = external_sites(tmp_path, tables() | {"West": table("West", (30, 30, 3, 0, 0), 5)})
    west = {"West": folders.pop("West")}
    outcome = run_external(folders, publication={})
    joining = proposal_for(west, outcome.proposal.study, seed=0).model_copy(
        update={"joining": True}
    )
    approve_everywhere(west, joining, by="a test")
    summary = admit_site(direct_link(west), joining, outcome.checkpoint)
    assert [cell.patients for cell in summary.published.characteristics[0]] == [30, 33]
