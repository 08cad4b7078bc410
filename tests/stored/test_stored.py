"""What each release stored must open whole, and give the answers that it gave then."""

import json
import tarfile
import threading
from importlib.metadata import version

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import sitecal
from sitecal_client.daily.status import workload
from sitecal_client.daily.store import Store
from sitecal_client.daily.watcher import Watcher
from sitecal_client.earlier_sums import EarlierSums
from sitecal_client.folder import SiteFolder
from sitecal_server.shared_model import read_model
from sitecal_shared.web.access.store import Access
from tests.small_study import read_table
from tests.stored.reading import ARCHIVES, PASSWORD, STUDY, command, embed, read_out

# The ledger's other columns are prose, which may improve.
FACTS_OF_THE_LEDGER = ["Entry", "When", "Study", "Step", "Cohort", "Content"]


@pytest.fixture(params=sorted(ARCHIVES.glob("*.tar.xz")), ids=lambda path: path.name)
def stored(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path / "stored", filter="data")
    return tmp_path / "stored"


def assert_agrees(now, then):
    """A later version may add columns. Another processor may round differently."""
    then = pd.read_csv(then)
    if now.name == "ledger.csv":
        then = then[FACTS_OF_THE_LEDGER]
    assert len(then)
    pd.testing.assert_frame_equal(pd.read_csv(now)[then.columns], then, atol=1e-4, obj=now.name)


def test_this_version_has_an_archive():
    assert (ARCHIVES / f"{version('sitecal')}.tar.xz").exists(), "run python -m tests.stored.make"


def test_releases_thresholds_and_records_give_the_same_answers(stored, tmp_path):
    read_out(stored, tmp_path / "answers")
    tables, maps = (list(stored.glob(f"answers/{name}")) for name in ("*.csv", "*/*/*/*.png"))
    assert tables and maps
    for then in tables:
        assert_agrees(tmp_path / then.relative_to(stored), then)
    for then in maps:
        with Image.open(then) as old, Image.open(tmp_path / then.relative_to(stored)) as new:
            assert np.isclose(np.asarray(new, int), np.asarray(old, int), atol=1).mean() > 0.998


def test_a_restored_site_goes_on_with_its_daily_work(stored, tmp_path):
    site, where = SiteFolder(stored / "site"), ("--dir", stored / "site")
    assert "intact" in command("site", "ledger", "--verify", *where)
    watcher = Watcher(site, threading.Event(), threading.Lock())
    watcher.look()
    watcher.look()
    assert workload(Store(site)).problem is None
    command("site", "cases", *where, "--out", tmp_path / "cases.csv")
    assert_agrees(tmp_path / "cases.csv", stored / "answers/cases.csv")

    trained = read_table(stored / "site/splits.csv").query("split == 'train'")["patient"].iloc[0]
    assert EarlierSums(site).include(trained)
    command("site", "forget", trained, "--yes", *where)
    assert not EarlierSums(site).include(trained)
    before = set(site.releases.iterdir())
    command("site", "recalibrate", "--alpha", 0.15, *where)
    assert len(set(site.releases.iterdir()) - before) == 1


def test_a_coordinator_exports_the_same_study_and_takes_its_old_export(stored, tmp_path):
    where = "--dir", stored / "coordinator"
    command("coordinator", "export", STUDY, *where, "--out", tmp_path / "export")
    now, then = tmp_path / "export", stored / "export"
    assert read_model(now).pin == read_model(then).pin
    for name, field in (("results.json", "held_out"), ("federation.json", "floors")):
        values = [json.loads((folder / name).read_text())[field] for folder in (now, then)]
        assert values[1] and values[0] == values[1]

    (tmp_path / "again.toml").write_text('name = "Again"')
    command("coordinator", "submit", tmp_path / "again.toml", "--model", then, *where)
    status = json.loads(command("coordinator", "status", "--json", *where))
    assert {study["name"] for study in status["studies"]} == {STUDY, "Again"}


@pytest.mark.parametrize("folder", ["site", "coordinator"])
def test_a_password_still_works(stored, folder):
    sessions = Access(stored / folder).sessions
    assert sessions.user(sessions.log_in("ann", PASSWORD, "127.0.0.1")).name == "ann"


def test_a_validation_runs_again_from_its_manifest(stored, tmp_path):
    data = {"cases": stored / "cohort/cases.csv", "features": stored / "cohort/features"}
    again = sitecal.revalidate(stored / "validation.json", tmp_path / "again", workers=1, **data)
    manifests = [json.loads(p.read_text()) for p in (again.manifest, stored / "validation.json")]
    assert manifests[0]["repeat_seeds"] == manifests[1]["repeat_seeds"]
    assert set(again.scores()["site"]) == set(read_table(data["cases"])["site"])


def test_a_slide_gives_the_features_that_its_recipe_gave(stored, tmp_path):
    """Otherwise `recipe.TOOL` must rise, so that no release takes the new ones for the old."""
    assert "1 done earlier" in embed(stored, stored / "embedded")
    embed(stored, tmp_path / "anew")
    with (
        h5py.File(stored / "embedded/slide.h5") as then,
        h5py.File(tmp_path / "anew/slide.h5") as now,
    ):
        np.testing.assert_array_equal(now["coords"], then["coords"])
        np.testing.assert_allclose(now["features"], then["features"], atol=0.02)
