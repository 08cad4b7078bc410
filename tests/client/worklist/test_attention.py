from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch

from sitecal_client.adaptation.adapter import Adapter
from sitecal_client.bags.bag import BadBag
from sitecal_client.bags.coordinates import read_layout
from sitecal_client.bags.folder import FeatureFolder
from sitecal_client.bags.store import pack
from sitecal_client.models.head import build_head
from sitecal_client.release.release import load_release
from sitecal_client.training.bag_task import BagTask
from sitecal_client.training.task import Standardiser
from sitecal_client.worklist.seen import SeenTiles
from tests.client.worklist.scenes import add_coordinates, grid


def tile_shares(pipeline, bag):
    return SeenTiles(pipeline, bag).attention()


def test_the_shares_are_those_that_the_prediction_pooled_with_adapter_and_all(ward, tmp_path):
    """The bag is long enough to be read in several blocks."""
    rng, pipeline = np.random.default_rng(0), load_release(ward.folder).pipeline
    width = len(pipeline.mean)
    ward.scan("long", lambda tiles: np.tile(tiles, (250, 1)) + rng.normal(size=width))
    arrays = Adapter(np.zeros(width, "f"), np.eye(width, 2, dtype="f")).arrays()
    arrays |= {name: rng.normal(size=width).astype("f") for name in ("shift", "content_gain")}
    adapted = replace(pipeline, adapter=arrays)
    features = FeatureFolder(ward.features)
    store = pack(features, ["long"], tmp_path / "bags")
    standardise = Standardiser(pipeline.mean, pipeline.scale)
    task = BagTask(
        store, [[0]], standardise, model=pipeline.model, classes=3, device=torch.device("cpu")
    )
    head, scores = adapted.head(task), []
    encode = head.pooling.encode
    head.pooling.encode = lambda *given: scores.append(both := encode(*given)) or both
    task.score(head, np.array([0]), adapter=Adapter.from_arrays(arrays))
    pooled_with = torch.cat([own for _, own in scores]).softmax(0).numpy()

    bag = features.open("long")
    assert len(list(bag.blocks())) > 1
    np.testing.assert_allclose(tile_shares(adapted, bag), pooled_with, rtol=1e-3)
    assert not np.allclose(tile_shares(replace(pipeline, adapter={}), bag), pooled_with, rtol=0.1)

    model = pipeline.model.model_copy(update={"head": "mean"})
    size = sum(p.numel() for p in build_head(model, width=width, classes=3, seed=0).parameters())
    assert tile_shares(replace(pipeline, model=model, weights=np.ones(size, "f")), bag) is None


def test_a_map_is_drawn_only_from_the_features_that_were_predicted(site, ward):
    [patient], api = ward.arrive(1), site.program()
    slide = {"slide": f"slide-of-{patient}"}

    def ask(suffix=""):
        return api.get(f"/cases/1/attention{suffix}", params=slide)

    assert "no tile coordinates" in ask().json()["why_not"]
    assert "no tile coordinates" in ask(".svg").text
    add_coordinates(ward, patient)
    tiles = ask().json()["tiles"]
    assert (tiles["side"], sum(tiles["shares"])) == (256, pytest.approx(1))
    assert tiles["corners"] == grid(len(tiles["shares"])).tolist()
    assert "<image" in ask(".svg").text
    ward.scan(slide["slide"])
    assert "changed since" in ask().json()["why_not"]
    (ward.features / f"{slide['slide']}.h5").unlink()
    assert "moved or changed" in ask().json()["why_not"]
    assert api.get("/cases/1/attention", params={"slide": "another's"}).status_code == 404


def test_coordinates_come_from_clams_other_copy_and_must_fit_the_tiles(tmp_path):
    (tmp_path / "h5_files").mkdir()
    with h5py.File(tmp_path / "h5_files" / "a.1.h5", "w") as file:
        file["coords"] = grid(30, side=512)
    assert read_layout(tmp_path / "pt_files" / "a.1.pt", 30).side == 512
    assert read_layout(tmp_path / "pt_files" / "b.pt", 30) is None
    with pytest.raises(BadBag, match="for 31 tiles"):
        read_layout(tmp_path / "h5_files" / "a.1.h5", 31)
