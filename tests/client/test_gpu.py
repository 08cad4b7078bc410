"""Whole studies on a GPU: most repeat bit for bit, and their releases serve a CPU."""

import h5py
import numpy as np
import pandas as pd
import pytest
import torch

import sitecal
from sitecal.demo.hospitals import Hospital, write_hospitals
from sitecal_client.cases.columns import Columns
from sitecal_client.folder import SiteFolder
from sitecal_client.models.pretrained import FOLDER_VARIABLE
from sitecal_client.release.predict import predict
from sitecal_client.release.release import load_release
from sitecal_client.segmentation.predict import predict_masks
from tests.client.models import textbook
from tests.client.models.reference import needs_gpu
from tests.client.pixels.patches import TILE_MODEL, write_patches
from tests.client.segmentation.glands import SETTINGS, write_glands
from tests.small_study import read_table

pytestmark = needs_gpu

HOSPITALS = (
    Hospital("North", 60, (0.4, 0.3, 0.3), style=1.0, ambiguity=0.7),
    Hospital("South", 55, (0.3, 0.4, 0.3), style=2.0, ambiguity=0.7),
    Hospital("West", 28, (0.5, 0.0, 0.5), style=3.0, ambiguity=0.7),
)
QUICK = {"training.rounds": 2, "training.steps": 3, "training.learning_rate": 0.004}
# Their attention kernels add gradients in no fixed order.
UNREPEATABLE = ("transmil", "slide-encoder", "test_vit")
OF_BAGS = {
    "default": {},
    "clam": {"model.head": "clam", "model.output": "sngp", "adaptation.method": "tent"},
    "transmil": {"model.head": "transmil", "adaptation.method": "adacontrast"},
    "slide-encoder": {"model.head": "slide-encoder", "model.output": "vbll"},
    "eliminating": {"elimination.method": "proxy", "model.output": "variational"},
    "clusters": {"elimination.method": "clusters", "model.members": 2},
}


@pytest.fixture(scope="module")
def long_bags(tmp_path_factory):
    """Long enough for TransMIL's landmarks, and for attention kernels to split their sums."""
    cases, features = write_hospitals(tmp_path_factory.mktemp("long"), HOSPITALS, seed=1)
    rng = np.random.default_rng(0)
    for path in sorted(features.iterdir()):
        with h5py.File(path, "r+") as file:
            short = file.pop("features")[()]
            tiles = short[rng.integers(len(short), size=rng.choice([30, 300, 700]))]
            file["features"] = tiles + rng.normal(0, 0.1, tiles.shape).astype(np.float32)
            file.pop("coords", None)
            file["coords"] = 256 * np.stack(np.divmod(np.arange(len(tiles)), 30), axis=1)
    return read_table(cases), features, tiles.shape[1]


def twice(cases, features, folder, *, repeats=True, **given):
    """North's folder, once a second run has found the same model."""
    north = SiteFolder(sitecal.simulate(cases, features, folder / "a", **given).sites["North"])
    if not repeats:
        return north
    again = SiteFolder(sitecal.simulate(cases, features, folder / "b", **given).sites["North"])
    assert np.array_equal(*(load_release(site).pipeline.weights for site in (north, again)))
    return north


def assert_a_cpu_agrees(monkeypatch, site, cases, features):
    calibrated = pd.read_csv(site.predictions).set_index("patient").filter(like="p_")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    own = cases[cases["patient"].isin(calibrated.index)][["patient", "slide"]]
    found = predict(site, own, features, columns=Columns()).table.set_index("patient")
    gap = (found[calibrated.columns] - calibrated).abs().to_numpy().max()
    print(f"Largest difference in a probability: {gap:.1e}")
    assert gap < 2e-5


@pytest.mark.parametrize("name", OF_BAGS)
def test_a_study_of_bags(long_bags, tmp_path, monkeypatch, name):
    (cases, features, width), settings = long_bags, QUICK | OF_BAGS[name]
    if name == "slide-encoder":
        monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
        checksum = textbook.save_checkpoint(tmp_path, textbook.random_checkpoint(width, 128))
        settings["model.slide_encoder"] = {"sha256": checksum, "layers": 2, "trained_layers": 1}
    north = twice(
        cases,
        features,
        tmp_path,
        repeats=name not in UNREPEATABLE,
        settings=settings | {"adaptation.steps": 2},
    )
    assert_a_cpu_agrees(monkeypatch, north, cases, features)


@pytest.mark.parametrize(
    ("backbone", "pixels"), [("resnet18", 64), ("test_convnext", 64), ("test_vit", 320)]
)
def test_a_study_of_patches(tmp_path, monkeypatch, backbone, pixels):
    cases = write_patches(tmp_path / "patches")
    settings = TILE_MODEL | {"model.backbone": {"name": backbone, "pixels": pixels}}
    north = twice(
        cases,
        tmp_path / "patches",
        tmp_path,
        repeats=backbone not in UNREPEATABLE,
        settings=settings | {"training.steps": 4},
    )
    assert_a_cpu_agrees(monkeypatch, north, cases, tmp_path / "patches")


def test_a_study_of_masks(tmp_path, monkeypatch):
    cases, images = write_glands(tmp_path / "glands"), tmp_path / "glands"
    north = twice(cases, images, tmp_path, study=SETTINGS)
    own = cases.query("site == 'North' and split == 'test'")
    predict_masks(north, own, images, tmp_path / "gpu.csv")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    predict_masks(north, own, images, tmp_path / "cpu.csv")
    tables = (pd.read_csv(tmp_path / f"{device}.csv") for device in ("gpu", "cpu"))
    on_gpu, on_cpu = (table.select_dtypes("number").to_numpy() for table in tables)
    assert on_gpu.size and on_cpu == pytest.approx(on_gpu, rel=2e-3, nan_ok=True)
