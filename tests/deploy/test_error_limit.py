"""A study that limits wrong reports, as its certificate, report and case page tell it."""

import io
import logging
import sys

import pytest
from rich.console import Console
from typer.testing import CliRunner

import sitecal
from sitecal.cli import main
from sitecal.cli.console import WarningLines
from sitecal_client.folder import SiteFolder
from sitecal_client.release.basis import load_basis
from sitecal_client.release.manifest import CERTIFICATE, load_issue, load_manifest
from sitecal_client.worklist.attention import NoMap, SlideMaps
from sitecal_client.worklist.words import beside
from sitecal_shared.errors import SitecalError
from sitecal_shared.report.terminal import summary_table
from tests.client.daily.conftest import newcomers  # noqa: F401
from tests.client.daily.ward import Ward
from tests.client.worklist.scenes import add_coordinates, worklist
from tests.small_study import QUICK

SETTINGS = {"calibration.max_error": 0.15, "calibration.defer": 0.2, "model.output": "sngp"}


@pytest.fixture(scope="module")
def limited(cohort, tmp_path_factory):
    out = tmp_path_factory.mktemp("limited") / "out"
    return out, sitecal.simulate(*cohort, out, settings=QUICK | SETTINGS)


def test_each_certificate_counts_the_referrals_that_its_release_makes(limited):
    reported = []
    for folder in map(SiteFolder, limited[1].sites.values()):
        manifest = load_manifest(folder)
        scores = load_basis(folder, manifest.name).scores
        reported.append(manifest.calibration.predict(scores).reported.sum())
        assert (
            load_issue(folder, manifest.name).held_out.referred.count == len(scores) - reported[-1]
        )
        text = " ".join((folder.releases / manifest.name / CERTIFICATE).read_text().split())
        assert "Output layer: sngp Elimination of ambiguous tiles: none Domain score" in text
    assert min(reported) == 0 < max(reported)


def test_the_report_and_terminal_say_why_a_guaranteed_site_refers_everyone(limited):
    out, study = limited
    console = Console(file=io.StringIO(), width=400)
    console.print(summary_table(study.results))
    for text in (console.file.getvalue(), (out / "report.html").read_text()):
        assert "limits wrong labels to 15%" in text
        assert "not shown" in text
        assert "does not limit" not in text
        assert "A set of one label is" not in text
    for site in study.results.sites:
        if site.guarantee.holds:
            shared = next(rule for rule in site.rules if rule.name == "shared")
            assert shared.referred == site.rules[0].referred


def test_case_pages_give_the_rule_for_reporting(limited, newcomers, tmp_path):  # noqa: F811
    holding = {}
    for site in limited[1].results.sites:
        if bound := site.guarantee.error_bound:
            holding[bound.holds] = site.name
    for holds, words in ((True, "To be reported|whatever its"), (False, "No label is reported")):
        (tmp_path / str(holds)).mkdir()
        ward = Ward(limited[1].sites[holding[holds]], tmp_path / str(holds), newcomers)
        ward.arrive(1)
        with worklist(ward.folder) as served:
            page = served.person().get("/cases/1").text
        assert any(part in page for part in words.split("|"))
        assert "The domain score is" in page
        assert "Not confident enough" not in page or holds
    done = CliRunner().invoke(
        main.app, ["site", "map", "--dir", str(ward.folder.root), "nobody", "--out", str(tmp_path)]
    )
    assert "[watch]" in str(done.exception)


def test_forgetting_says_when_a_site_stops_reporting(limited, newcomers, tmp_path):  # noqa: F811
    bounds = {site.name: site.guarantee.error_bound for site in limited[1].results.sites}
    name = next(name for name, bound in bounds.items() if bound and bound.holds)
    folder = Ward(limited[1].sites[name], tmp_path, newcomers).folder
    for patient in load_basis(folder, load_manifest(folder).name).patients:
        done = CliRunner().invoke(main.app, ["site", "forget", "--dir", str(folder.root), patient])
        reports = load_manifest(folder).calibration.guarantee.error_bound.holds
        assert ("no longer reports any label" in done.output) != reports
        if not reports:
            break
    assert not reports


def test_a_slide_of_one_tile_is_not_said_to_lack_coordinates(limited, newcomers, tmp_path):  # noqa: F811
    ward = Ward(limited[1].sites["North"], tmp_path, newcomers)
    [patient] = ward.arrive(1, lambda tiles: tiles[:1])
    add_coordinates(ward, patient)
    with pytest.raises(NoMap, match="only one tile"):
        SlideMaps(ward.store).of(ward.case(patient), f"slide-of-{patient}")


def test_a_simulation_warns_of_the_users_idle_settings_before_it_reads_features(
    cohort, tmp_path, caplog
):
    settings = {"model.output": "softmax", "model.instance_weight": 0.5}
    with pytest.raises(SitecalError):
        sitecal.simulate(
            cohort[0], tmp_path / "absent", tmp_path / "out", preset="truecam", settings=settings
        )
    assert [line.split()[0] for line in caplog.messages if "does nothing" in line] == [
        "model.instance_weight"
    ]


def test_a_warning_is_printed_once_however_often_main_has_run(monkeypatch):
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    monkeypatch.setattr(sys, "argv", ["sitecal", "--version"])
    monkeypatch.setattr(main.signal, "signal", lambda *_: None)
    for _ in range(2):
        with pytest.raises(SystemExit):
            main.main()
    assert sum(isinstance(h, WarningLines) for h in logging.getLogger().handlers) == 1


def test_a_score_and_its_limit_never_read_the_same_unless_they_are():
    assert beside(0.8123, 0.8119) == ("0.8123", "0.8119")
    assert beside(3e-9, 1e-17) == ("3e-09", "1e-17")
    assert beside(0.5, 0.5) == ("0.50", "0.50")
