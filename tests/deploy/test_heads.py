"""Each head through a whole study and `site predict`, on synthetic hospitals."""

import h5py
import numpy as np
import pytest

import sitecal
from sitecal.demo.hospitals import WIDTH, write_hospitals
from sitecal_client.cases.columns import Columns
from sitecal_client.folder import SiteFolder
from sitecal_client.models.pretrained import FOLDER_VARIABLE
from sitecal_client.release.predict import predict
from sitecal_shared.errors import SitecalError
from tests.client.models.textbook import random_checkpoint, save_checkpoint
from tests.small_study import HOSPITALS, QUICK, read_table


def write_placed_cohort(folder):
    cases, features = write_hospitals(folder, HOSPITALS[:3], seed=1)
    for path in features.iterdir():
        with h5py.File(path, "a") as file:
            file["coords"] = 256 * np.stack(np.divmod(np.arange(len(file["features"])), 9), 1)
    return cases, features


@pytest.fixture(scope="module")
def placed_cohort(tmp_path_factory):
    return write_placed_cohort(tmp_path_factory.mktemp("placed"))


@pytest.fixture
def encoder(tmp_path, monkeypatch):
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
    return {"sha256": save_checkpoint(tmp_path, random_checkpoint(WIDTH, layers=1)), "layers": 1}


def accuracy_if_prediction_agrees(cohort, out, encoder, head, output, elimination):
    """New patients come in other batches than the study's did."""
    settings = {"model.head": head, "model.output": output, "elimination.method": elimination}
    settings |= {"elimination.rounds": 3, "training.rounds": 2, "model.hidden": 32}
    settings |= {"training.learning_rate": 0.01, "training.patients_per_step": 32}
    if elimination != "none":
        settings["elimination.share"] = 0.4
    if head == "slide-encoder":
        settings["model.slide_encoder"] = encoder
    done = sitecal.simulate(*cohort, out, settings=QUICK | settings)
    tested = done.predictions().query("split == 'test'").set_index("patient")
    new = read_table(cohort[0]).query("site == 'North' and split == 'test'")
    new = new[new["patient"].isin(new["patient"].unique()[::2])][["patient", "slide"]]
    found = predict(SiteFolder(done.sites["North"]), new, cohort[1], columns=Columns()).table
    expected = tested.loc[found["patient"]]
    assert len(found) == 11
    np.testing.assert_allclose(*(t.filter(regex="^p_") for t in (found, expected)), atol=1e-4)
    return (tested.filter(regex="^p_").idxmax(axis=1) == "p_" + tested["label"]).mean()


@pytest.mark.parametrize(
    ("head", "output", "elimination"),
    [
        ("clam", "mc-dropout", "proxy"),
        ("transmil", "sngp", "proxy"),
        ("linear", "vbll", "none"),
        ("slide-encoder", "softmax", "proxy"),
    ],
)
def test_a_head_learns_and_predicts(placed_cohort, encoder, tmp_path, head, output, elimination):
    choices = head, output, elimination
    assert accuracy_if_prediction_agrees(placed_cohort, tmp_path / "out", encoder, *choices) > 0.55


def test_features_without_coordinates_are_refused_by_name(cohort, encoder, tmp_path):
    settings = {"model.head": "slide-encoder", "model.slide_encoder": encoder}
    with pytest.raises(SitecalError, match=r"no tile coordinates.*synthetic-"):
        sitecal.simulate(*cohort, tmp_path / "out", settings=settings)
