import json
import shutil

import numpy as np
import pandas as pd
import pytest
import tomli_w
from PIL import Image
from typer.testing import CliRunner

import sitecal
from sitecal.cli.main import app
from sitecal.cli.site.masks import say_drawn
from sitecal_client.adaptation.site import adapt_site
from sitecal_client.cases.cohort import build_cohort
from sitecal_client.daily.erasure.forget import forget
from sitecal_client.daily.recalibration.recalibrate import recalibrate
from sitecal_client.daily.store import Store
from sitecal_client.folder import SiteFolder
from sitecal_client.ledger import Ledger
from sitecal_client.patients import gather_patients, site_cases
from sitecal_client.readiness.checks import check_site
from sitecal_client.release.basis import load_basis
from sitecal_client.release.manifest import CERTIFICATE, load_manifest
from sitecal_client.release.release import load_release
from sitecal_client.segmentation.cases import site_regions
from sitecal_client.segmentation.predict import predict_masks
from sitecal_server.store.records import State
from sitecal_server.store.tables import StudyResults
from sitecal_shared.errors import SitecalError
from sitecal_shared.results import Results
from sitecal_shared.settings_file import validated, with_changes
from sitecal_shared.storage.documents import load_document
from sitecal_shared.study import Study
from tests.client.segmentation.glands import SETTINGS, gland_image, write_glands
from tests.server.dashboard.scenes import Scene
from tests.web import Person


@pytest.fixture(scope="module")
def glands(tmp_path_factory):
    folder = tmp_path_factory.mktemp("glands")
    return write_glands(folder), folder


@pytest.fixture(scope="module")
def study(glands, tmp_path_factory):
    return sitecal.simulate(*glands, tmp_path_factory.mktemp("study") / "out", study=SETTINGS)


@pytest.fixture
def north(study, tmp_path):
    return SiteFolder(shutil.copytree(study.sites["North"], tmp_path / "North"))


def certificate(root):
    folder = SiteFolder(root)
    text = (folder.releases / load_manifest(folder).name / CERTIFICATE).read_text()
    return " ".join(text.split())


def test_the_federation_learns_and_sums_its_patients_figures(study):
    patients = study.predictions().query("split == 'test'")
    masks = study.results.test.masks
    assert masks.dice.value > 0.85
    assert study.results.test.patients == len(patients) == 12
    for name, mean in masks:
        assert mean.value == pytest.approx(patients[name].mean())
    assert patients["missed"].notna().tolist() == (patients["site"] != "East").tolist()
    assert f"{masks.dice.value:.3f}" in study.report.read_text()


def test_the_coordinator_has_rounded_figures_of_enough_patients_alone(study):
    seen = load_document(study.report.parent / "coordinator" / "results.json", Results)
    assert seen.test.masks.dice.value == round(study.results.test.masks.dice.value * 20) / 20
    assert (seen.sites, seen.test.patients) == ((), None)
    assert seen.test.masks.missed is None  # ten test patients have a guarantee
    assert "fewer than 11" in (study.report.parent / "coordinator" / "report.html").read_text()
    sent = {
        entry.disclosure.step for entry in Ledger(SiteFolder(study.sites["North"]).ledger).entries
    }
    assert "evaluate-test" in sent
    assert "histograms" not in sent


def test_the_dashboard_shows_the_federation_s_dice(study, tmp_path):
    seen = load_document(study.report.parent / "coordinator" / "results.json", Results)
    with Scene(tmp_path) as scene:
        scene.enrol(*study.sites)
        proposal = scene.running(seen.study, list(study.sites))
        with scene.coordinator.store.writing() as session:
            session.add(StudyResults(study_id=proposal.id, results=seen))
        scene.change(proposal, state=State.FINISHED)
        page = Person(scene.url, "viewer").get("/results").text
    assert f"~{seen.test.masks.dice.value:.2f}" in page
    assert "Referred" not in page


def test_a_certificate_gives_the_bound_or_says_that_there_is_none(study):
    assert "masks miss at most 10%" in certificate(study.sites["North"])
    assert "Nothing is guaranteed yet. This site has 2" in certificate(study.sites["East"])
    assert [site.guaranteed for site in study.results.summaries] == [False, True, True]


def test_the_guard_judges_adaptation_on_tuning_patients_pixels(study):
    outcomes = {site.name: site.adaptation for site in study.results.sites}
    assert outcomes["North"].tuning_patients == 2
    assert 0 < abs(outcomes["North"].gain) < 1
    assert outcomes["East"].verdict == "unavailable"


def test_a_site_that_did_not_train_is_never_adapted_without_labels(study):
    folder = SiteFolder(study.sites["North"])
    release, settings = load_release(folder), folder.settings()
    own = release.manifest.study
    frame, images = site_regions(folder, settings, own, site_cases(folder, settings, own))
    patients = gather_patients(
        build_cohort(frame, own), images, settings, store_folder=folder.bags, model=own.model
    )
    rows = np.arange(len(patients.cohort))
    found = adapt_site(
        release.pipeline, patients, own.adaptation, unlabelled=rows, labelled=rows[:0], seed=0
    )
    assert found.pipeline is release.pipeline and found.candidate.adapter
    assert "Only labels" in found.outcome.reason


def test_prediction_draws_the_masks_that_were_calibrated(study, glands, north, tmp_path):
    cases, folder = glands
    own = cases.query("site == 'North' and split == 'calibrate'")
    drawn = predict_masks(north, own, folder, tmp_path / "drawn.csv")
    counts = []
    for row in drawn.table.itertuples():
        truth = np.asarray(Image.open(folder / "masks" / f"{row.slide}.png")) > 0
        mask = np.asarray(Image.open(tmp_path / row.folder / "mask.png")) > 0
        counts.append((row.patient, (truth & ~mask).sum(), truth.sum()))
    pixels = pd.DataFrame(counts).groupby(0).sum()
    calibration, basis = drawn.calibration, load_basis(north, load_manifest(north).name)
    assert pixels[1].tolist() == basis.scores.pixels[:, 1 + int(calibration.step)].tolist()
    assert 0 < (pixels[1] / pixels[2]).sum() <= 0.1 * 11 - 1


def test_the_command_writes_masks_and_maps_and_lists_what_it_could_not_read(north, tmp_path):
    (images := tmp_path / "new").mkdir()
    image, labels = gland_image(np.random.default_rng(1), 150, 101)
    for name in ("large", "again"):
        Image.fromarray(image).save(images / f"{name}.png")
    (images / "broken.png").write_bytes(b"not a picture")
    rows = "patient,slide\nP1,large\nP2,broken\nP3,absent\nNorth-train-0,again\n"
    (cases := tmp_path / "cases.csv").write_text(rows)
    out = tmp_path / "drawn.csv"
    words = ["site", "predict", "--dir", north.root, "--cases", cases, "--features", images]
    result = CliRunner().invoke(app, [*map(str, words), "--out", str(out)])
    assert result.exit_code == 0, result.output

    assert pd.read_csv(out)["guaranteed"].tolist() == [True, False]
    assert pd.read_csv(tmp_path / "drawn.missing.csv")["slide"].tolist() == ["broken", "absent"]
    own = tmp_path / "drawn" / "large.png"
    maps = {file.stem: np.asarray(Image.open(file)).astype(int) for file in own.glob("*.png")}
    assert ((maps["mask"] > 0) == (labels > 0)).mean() > 0.8
    assert np.abs(maps["epistemic"] + maps["aleatoric"] - maps["total"]).max() <= 1
    assert maps["epistemic"].any()
    features = json.loads((own / "mask.geojson").read_text())["features"]
    assert features[0]["properties"]["classification"] == {"name": "gland"}
    with pytest.raises(SitecalError, match="which exists"):
        predict_masks(north, cases, images, out)


def test_forgetting_a_calibration_patient_sets_the_threshold_again(north):
    store = Store(north)
    for patient, left in (("North-calibrate-1", 9), ("North-calibrate-2", 8)):
        assert forget(store, patient).replaced
        calibration = load_manifest(north).calibration
        assert (calibration.patients, calibration.holds) == (left, left >= 9)
    assert "so 1 more" in certificate(north.root)
    assert "so 1 more" in " ".join(
        CliRunner().invoke(app, ["site", "status", "--dir", str(north.root)]).output.split()
    )


def test_the_check_counts_patients_with_masks(study, tmp_path):
    (file := tmp_path / "study.toml").write_text(tomli_w.dumps({"classes": ["a", "b"], **SETTINGS}))
    found = dict(check_site(SiteFolder(study.sites["East"]), str(file)))
    assert "8 with masks" in found["Case table"].text
    assert "Annotate 7 more" in found["Guarantee"].text


def test_what_cannot_draw_masks_refuses_by_name(north, glands, tmp_path):
    with pytest.raises(SitecalError, match="segmentation"):
        recalibrate(Store(north))
    with pytest.raises(SitecalError, match=r"does not support.*decoder"):
        sitecal.validate(*glands, tmp_path / "out", study=SETTINGS)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"classes": ["a", "b", "c"]}, "two classes"),
        ({"publication": {}}, "publication"),
        ({"elimination.method": "clusters"}, "elimination"),
        ({"calibration.pac_delta": 0.1}, "calibration.pac_delta"),
        ({"groups.sex": ["f", "m"]}, "groups"),
        ({"label_level": "item"}, "label_level"),
        ({"model.backbone.stain": "macenko"}, "model.backbone.stain"),
        ({"model.head": "tile"}, "model.decoder"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(change, named):
    with pytest.raises(SitecalError, match=named):
        validated(Study, with_changes({"classes": ["a", "b"], **SETTINGS}, change), source="study")


def test_a_training_image_has_no_guarantee_under_any_spelling(glands, north, tmp_path):
    cases, folder = glands
    trained = cases.query("site == 'North' and split == 'train'")["slide"].iloc[0]
    file = next((folder / "images").glob(f"{trained}.*")).name
    new = cases.query("site == 'North' and split == 'test'")["slide"].iloc[0]
    table = pd.DataFrame({"patient": ["P1", "P2"], "slide": [f"images/{file}", new]})
    drawn = predict_masks(north, table, folder, tmp_path / "drawn.csv")
    assert drawn.table["guaranteed"].tolist() == [False, True]


def test_a_forgotten_patient_s_image_is_not_read_again(glands, north, tmp_path):
    cases, folder = glands
    theirs = cases.query("patient == 'North-train-0'")["slide"].iloc[0]
    other = cases.query("site == 'North' and split == 'test'")["slide"].iloc[0]
    forget(Store(north), "North-train-0")
    table = pd.DataFrame({"slide": [f"images/{theirs}", other]})
    drawn = predict_masks(north, table, folder, tmp_path / "drawn.csv")
    assert (drawn.table["slide"].tolist(), drawn.forgotten) == ([other], 1)


def test_each_dice_says_which_mask_it_is_of(study):
    summary = study.report.read_text().partition('<div class="tiles">')[2]
    first = summary.partition("</div>")[0]
    assert "Dice of the calibrated mask" in first
    assert f"{study.results.test.masks.calibrated_dice.value:.3f}" in first
    assert "Dice at probability 0.5" in certificate(study.sites["North"])


def test_prediction_warns_of_masks_that_fill_their_images(glands, north, tmp_path, capsys):
    drawn = predict_masks(north, glands[0].iloc[:2], glands[1], tmp_path / "drawn.csv")
    drawn.table["share_masked"] = [0.99, 0.5]
    say_drawn(drawn, tmp_path / "drawn.csv")
    assert "nearly all of 1 of 2" in " ".join("".join(capsys.readouterr()).split())


def test_the_check_names_a_mask_without_background(glands, north, tmp_path):
    slide = glands[0].query("site == 'North'")["slide"].iloc[0]
    mask = glands[1] / "masks" / f"{slide}.png"
    (file := tmp_path / "study.toml").write_text(tomli_w.dumps({"classes": ["a", "b"], **SETTINGS}))
    original = mask.read_bytes()
    try:
        Image.new("RGB", Image.open(mask).size, "blue").save(mask)
        found = dict(check_site(north, str(file)))
    finally:
        mask.write_bytes(original)
    assert f"every pixel as structure: '{slide}'" in found["Images"].text
