"""Studies of synthetic patches and slides, from a table to predictions."""

import shutil
from dataclasses import replace

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import sitecal
from sitecal.cli.main import app
from sitecal.demo.slides import write_slide
from sitecal_client.adaptation.site import adapt_site
from sitecal_client.cases.cohort import build_cohort
from sitecal_client.cases.columns import Columns
from sitecal_client.folder import SiteFolder
from sitecal_client.models.head import build_head
from sitecal_client.patients import gather_patients
from sitecal_client.pixels.folder import open_images
from sitecal_client.readiness.checks import check_site
from sitecal_client.readiness.finding import Status
from sitecal_client.release.predict import predict
from sitecal_client.release.release import load_release
from sitecal_client.release.scoring import pipeline_task
from sitecal_shared.errors import SitecalError
from sitecal_shared.settings.adaptation import AdaptationSettings
from tests.client.pixels.patches import CLASSES, TILE_MODEL, TINTS, patch, write_patches
from tests.client.slides.scans import OVAL
from tests.client.slides.scans import pixels as scanned

DARK = (0.5, 0.8, 0.6)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Each patient has three patches with labels of their own. West is darker, and has none."""
    folder = tmp_path_factory.mktemp("pixels")
    cases = write_patches(folder / "patches", TINTS | {"West": DARK}, each=3, mixed=True)
    given = cases.assign(label=cases["label"].mask(cases["site"] == "West", ""))
    settings = TILE_MODEL | {"label_level": "item", "training.steps": 24}
    return (
        cases,
        folder,
        sitecal.simulate(given, folder / "patches", folder / "out", settings=settings),
    )


def command(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_the_federation_learns_and_each_training_site_gets_a_guarantee(study):
    results = study[2].results
    assert results.held_out.auroc > 0.95
    assert {site.name for site in results.summaries if site.guaranteed} == set(TINTS)


def test_a_site_without_labels_adapts_to_its_stain(study):
    cases, _, done = study
    west = done.predictions().query("site == 'West'").set_index("slide")
    truth = cases.set_index("slide")["label"][west.index] == "striped"
    assert ((west["p_striped"] > 0.5) == truth).mean() > 0.95
    assert load_release(SiteFolder(done.sites["West"])).pipeline.adapter


@pytest.mark.parametrize("method", ["causal", "tent"])
@pytest.mark.parametrize(("tint", "striped", "applied"), [(DARK, 0.5, True), ((1, 1, 1), 1, False)])
def test_the_guard_tells_a_new_stain_from_a_new_class_mix(
    study, tmp_path, method, tint, striped, applied
):
    folder = SiteFolder(study[2].sites["North"])
    release, rows = load_release(folder), np.arange(64)
    cases = write_patches(tmp_path / "new", {"New": tint}, patients=64, striped=striped, seed=1)
    patients = gather_patients(
        build_cohort(cases, release.manifest.study),
        open_images(tmp_path / "new"),
        folder.settings(),
        store_folder=tmp_path / "store",
        model=release.pipeline.model,
    )
    source = replace(release.pipeline, adapter={})
    settings = AdaptationSettings(method=method, steps=1)
    done = adapt_site(source, patients, settings, unlabelled=rows, labelled=rows[:0], seed=0)
    unguarded, guarded = (
        (one.probabilities(pipeline_task(one, patients), rows).argmax(1) == patients.cohort.labels)
        for one in (done.candidate, done.pipeline)
    )
    assert (done.pipeline is done.candidate) == applied
    assert guarded.mean() > 0.9 and (applied or unguarded.mean() < 0.8)


def test_a_moved_release_predicts_patches_as_the_study_did(study, tmp_path):
    cases, folder, done = study
    north = SiteFolder(shutil.copytree(done.sites["North"], tmp_path / "moved"))
    own = cases.query("site == 'North'")
    found = predict(north, own, folder / "patches", columns=Columns()).table.set_index("slide")
    expected = done.predictions().query("site == 'North'").set_index("slide")
    np.testing.assert_allclose(found["p_striped"][expected.index], expected["p_striped"], atol=1e-5)
    assert len(found) == len(own)
    assert not (found.query("split == 'train'")["decision"] == "report").any()


def test_an_exported_backbone_embeds_patches_as_the_model_reads_them(study, tmp_path):
    _, folder, done = study
    file, site = folder / "patches" / "North-0-0.png", done.sites["West"]
    said = command("backbone", "export", "--dir", site, "--out", tmp_path / "ours")
    assert "--encoder ours" in said
    weights = ("--encoder", "ours", "--weights", tmp_path / "ours")
    command("embed", file, "--out", tmp_path / "bags", *weights)
    pipeline = load_release(SiteFolder(site)).pipeline
    head = replace(pipeline, adapter={}).loaded(
        build_head(pipeline.model, width=1, classes=2, seed=0)
    )
    tile = torch.from_numpy(np.array(Image.open(file))).permute(2, 0, 1)[None].float()
    with h5py.File(tmp_path / "bags" / "North-0-0.h5") as bag:
        np.testing.assert_allclose(bag["features"], head.pooling.backbone(tile).detach(), atol=0.05)


def test_a_backbone_trained_on_patches_cuts_slides_only_at_a_given_size(study, tmp_path):
    said = command(
        "backbone", "export", "--dir", study[2].sites["West"], "--out", tmp_path / "ours"
    )
    assert "--tile-um PATCH_MICRONS" in " ".join(said.split())
    write_slide(tmp_path / "S1.tif", scanned(OVAL), mpp=1.0)
    words = ["embed", tmp_path / "S1.tif", "--out", tmp_path / "bags", "--encoder", "ours"]
    words += ["--weights", tmp_path / "ours"]
    with pytest.raises(SitecalError, match="--tile-um"):
        CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    command(*words, "--tile-um", 100)
    assert (tmp_path / "bags" / "S1.h5").exists()


def test_figures_are_drawn_for_one_site(study, tmp_path):
    command("backbone", "figures", "--dir", study[2].sites["West"], "--out", tmp_path)
    assert {file.name for file in tmp_path.iterdir()} == {"grad-cam.png", "stains.png"}
    assert not list((study[1] / "out" / "coordinator").rglob("*.png"))


def test_a_site_is_checked_for_its_images_and_counted_in_patients(study):
    found = dict(check_site(SiteFolder(study[2].sites["North"])))
    assert [found[name].status for name in ("Images", "Backbone")] == [Status.OK] * 2
    assert "50 patients with 150 slides" in str(found["Case table"])
    assert "Features" not in found and found["Guarantee"].status is not Status.FAILED


def test_a_validation_study_refuses_pixels_at_the_start(study, tmp_path):
    cases, folder, _ = study
    with pytest.raises(SitecalError, match='does not support head = "tile"'):
        sitecal.validate(cases[::3], folder / "patches", tmp_path / "out", settings=TILE_MODEL)


def test_slides_lose_their_ambiguous_tiles_and_the_model_is_trained_again(tmp_path):
    """Half of every slide is blotched, whatever its class."""
    rng, rows = np.random.default_rng(0), []
    (tmp_path / "slides").mkdir()
    for number in range(60):
        label, shared = CLASSES[number % 2], patch("mottled", rng, DARK, side=64)
        pixels = np.hstack([patch(label, rng, side=64), shared])
        write_slide(tmp_path / "slides" / f"{number}.tif", pixels, mpp=1.0)
        rows.append((f"{number}.tif", label, "train" if number < 36 else ""))
    cases = pd.DataFrame(rows, columns=["slide", "label", "split"])
    backbone = TILE_MODEL["model.backbone"] | {"tile_um": 32}
    elimination = {"method": "clusters", "share": 0.5, "rounds": 6, "fewest_tiles": 1}
    changes = {"model.backbone": backbone, "elimination": elimination, "training.steps": 20}
    done = sitecal.simulate(
        cases, tmp_path / "slides", tmp_path / "out", settings=TILE_MODEL | changes
    )
    assert done.results.elimination.retrained
    assert done.results.elimination.dropped == pytest.approx(0.5, abs=0.1)
    (site,) = map(SiteFolder, done.sites.values())
    expected = done.predictions().set_index("patient")["p_striped"]
    found = predict(site, cases, tmp_path / "slides", columns=Columns()).table.set_index("patient")
    np.testing.assert_allclose(found["p_striped"][expected.index], expected, atol=1e-5)
    assert (
        (expected > 0.5) == (cases.set_index("slide")["label"][expected.index] == "striped")
    ).all()
