"""Resuming, sharing a folder, and what a study makes of the bags."""

import shutil
import subprocess
import sys
from types import SimpleNamespace

import h5py
import pandas as pd
import pytest
import torch
from PIL import Image

from sitecal_client.bags.features import open_features
from sitecal_client.bags.records import agree
from sitecal_client.embedding.bag_file import read_record
from sitecal_client.embedding.folder import BagFolder
from sitecal_client.embedding.recipe import Recipe, Setup, recipe_of
from sitecal_client.embedding.run import embed
from sitecal_client.embedding.writing import BagWriter
from sitecal_client.release.scoring import _require_same_extraction
from sitecal_shared.errors import SitecalError
from tests.client.encoders.small import TINY, tiny_weights
from tests.client.slides.scans import scan

# Stops for good in the middle of slide b, with its file open.
STALLING = """
import sys, time
from pathlib import Path
from sitecal_client.embedding.recipe import Recipe, Setup
from sitecal_client.embedding.run import embed

def stall(doing, done):
    if doing.endswith(" b"):
        print("flwr" in sys.modules, flush=True)
        time.sleep(600)

setup = Setup(weights=Path(sys.argv[1]), batch=8)
embed([Path("in")], Path("out"), Recipe(encoder=sys.argv[2]), setup, stall)
"""


@pytest.fixture
def slides(tmp_path):
    first = scan(tmp_path / "in/a.svs")
    return [first, *(shutil.copy(first, first.with_stem(name)) for name in "bc")]


def statuses(outcomes):
    return [outcome.status for outcome in outcomes.values()]


def cohort_record(folder, name="a"):
    bag = open_features(folder).open(name)
    return agree({name: bag.recorded}, {}, bag.width)


def test_after_kill_9_only_unfinished_slides_are_redone(run, slides, tmp_path, weights):
    command = [sys.executable, "-c", STALLING, weights, TINY]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "False\n"
            assert statuses(run())[:2] == ["done earlier", "busy elsewhere"]
        finally:
            process.kill()
    assert len(list(tmp_path.glob("out/.*.part"))) == 1
    assert "b.h5" not in open_features(tmp_path / "out").held()
    finished = (tmp_path / "out/a.h5").stat().st_mtime_ns
    assert statuses(run())[:2] == ["done earlier", "embedded"]
    assert (tmp_path / "out/a.h5").stat().st_mtime_ns == finished
    assert pd.read_csv(tmp_path / "out/summary.csv")["tiles"].tolist() == [26] * 3


def test_a_process_for_each_device_shares_the_slides(run, slides, tmp_path):
    devices = ("cuda", "cuda") if torch.cuda.is_available() else ("cpu", "cpu")
    assert statuses(run(setup={"devices": devices})) == ["embedded"] * 3
    assert len(list(tmp_path.glob("out/*.h5"))) == 3
    assert [path.name for path in tmp_path.glob("out/.sitecal/*.lock")] == ["folder.lock"]


def test_the_summary_gathers_runs_on_different_slides(run, slides, tmp_path):
    run("in/a.svs"), run("in/c.svs")
    assert pd.read_csv(tmp_path / "out/summary.csv")["slide"].tolist() == ["a", "c"]


def test_a_full_disk_leaves_no_bag_with_a_hole(run, slides, tmp_path, monkeypatch):
    add, calls = BagWriter.add, []

    def fail_once(*arguments):
        calls.append(1)
        if len(calls) == 2:
            raise OSError(28, "No space left on device")
        add(*arguments)

    monkeypatch.setattr(BagWriter, "add", fail_once)
    with pytest.raises(OSError, match="No space"):
        run(setup={"batch": 8})
    assert not [*tmp_path.glob("out/*.h5"), *tmp_path.glob("out/.*.part")]
    assert set(pd.read_csv(tmp_path / "out/summary.csv")["status"]) == {"not reached"}
    assert statuses(run()) == ["embedded"] * 3


def test_a_changed_slide_is_redone_and_nobody_elses_file_is_replaced(run, slides, tmp_path):
    run()
    scan(slides[0], seed=1)
    h5py.File(tmp_path / "out/b.h5", "w").close()
    assert statuses(run()) == ["embedded", "refused", "done earlier"]
    shutil.copytree(tmp_path / "in", tmp_path / "moved")
    scan(tmp_path / "moved/c.svs", seed=1)
    outcomes = run("moved")
    assert outcomes["a"].status == "done earlier"
    assert "made from another slide" in outcomes["c"].reason


def test_one_folder_holds_one_recipe(run, slides, tmp_path):
    run("in/a.svs")
    with pytest.raises(SitecalError, match="stain none, not macenko"):
        run(stain="macenko")
    with pytest.raises(SitecalError, match="weights_sha256"):
        run(setup={"weights": tiny_weights(tmp_path / "other", seed=1)})


def test_a_record_gives_the_recipe_that_makes_more_of_the_same(run, slides, tmp_path, weights):
    run("in/a.svs", stain="reinhard", keep_pen=True, tile_um=100)
    record = cohort_record(tmp_path / "out")
    assert record == read_record(tmp_path / "out/a.h5").extraction
    assert recipe_of(record) == BagFolder(tmp_path / "out").recipe()
    embed([slides[1]], tmp_path / "new", recipe_of(record), Setup(weights=weights))
    assert cohort_record(tmp_path / "new", "b") == record
    other = Setup(weights=tiny_weights(tmp_path / "other", seed=1))
    with pytest.raises(SitecalError, match="not those that made"):
        embed([slides[1]], tmp_path / "newer", recipe_of(record), other)


def test_a_release_refuses_other_weights_another_mask_and_fp8(run, slides, tmp_path, monkeypatch):
    monkeypatch.setattr("sitecal_client.encoders.runner.has_fp8", lambda _: True)
    run("in/a.svs")
    pipeline = SimpleNamespace(extraction=cohort_record(tmp_path / "out"))
    for part, change in {
        "weights_sha256": {"setup": {"weights": tiny_weights(tmp_path / "other", seed=1)}},
        "tissue_mask": {"keep_blur": True},
        "quantisation": {"fp8": True, "setup": {"compile": False}},
    }.items():
        run("in/a.svs", part, **change)
        patients = SimpleNamespace(source=SimpleNamespace(record=cohort_record(tmp_path / part)))
        with pytest.raises(SitecalError, match=f"calibrated ones: {part} is"):
            _require_same_extraction(pipeline, patients)


def test_bags_in_a_folder_called_patches_are_found(tmp_path, weights):
    (tmp_path / "in/patches").mkdir(parents=True)
    Image.new("RGB", (8, 8), "pink").save(tmp_path / "in/patches/1.png")
    embed([tmp_path / "in"], tmp_path / "out", Recipe(encoder=TINY), Setup(weights=weights))
    assert open_features(tmp_path / "out").open("patches/1.png").tiles == 1
