import h5py
import numpy as np
import pandas as pd
import pytest
import torch

from sitecal_client.bags.features import open_features
from sitecal_client.bags.store import pack
from sitecal_client.models.pretrained import FOLDER_VARIABLE
from sitecal_client.training import bag_task, placed
from sitecal_client.training.bag_task import BagTask
from sitecal_client.training.placed import require_suited, tile_places
from sitecal_client.training.task import Standardiser
from sitecal_shared.errors import SitecalError
from sitecal_shared.settings.model import ModelSettings
from tests.client.models import textbook

WIDTH = 12
GRID = np.stack(np.divmod(np.arange(30), 5), 1) + np.array([3, 7])
ENCODER = ModelSettings(head="slide-encoder", slide_encoder={"sha256": "0" * 64})


def store_of(folder, **slides):
    """Each slide is its coordinates or, to have none, a number of tiles."""
    (features := folder / "features").mkdir()
    for name, given in slides.items():
        with h5py.File(features / f"{name}.h5", "w") as file:
            count = given if isinstance(given, int) else len(given)
            file["features"] = np.random.default_rng(count).normal(3, 2, (count, WIDTH))
            if not isinstance(given, int):
                file["coords"] = given
    return pack(open_features(features), list(slides), folder / "store")


def test_places_are_the_same_in_any_unit(tmp_path):
    units = {"at20x": 256 * GRID, "at40x": 512 * GRID + 90, "microns": np.float32(113.7 * GRID)}
    store = store_of(tmp_path, rounded=np.rint(507.3 * GRID + 9).astype(int), **units)
    assert np.array_equal(tile_places(store), np.tile(GRID, (4, 1)))


def test_slides_without_coordinates_are_refused_by_name(tmp_path):
    store = store_of(tmp_path, good=GRID, bare=9, lone=1, spoilt=GRID * np.nan)
    with pytest.raises(SitecalError, match=r"(?s)2 of 4.*no tile coord.*bare.*not finite.*spoilt"):
        require_suited(ENCODER, store)
    require_suited(ModelSettings(head="transmil"), store)


def test_slide_vectors_are_refused(tmp_path):
    table = pd.DataFrame({"slide": ["a", "b"], "f0": [0.5, 1.5], "f1": [1.5, 2.5]})
    with pytest.raises(SitecalError, match="no tile coordinates"):
        require_suited(ENCODER, pack(open_features(table), ["a", "b"], tmp_path))


@pytest.mark.parametrize("model", [ENCODER, ModelSettings(head="transmil")])
def test_a_bag_too_long_for_a_transformer_is_refused_by_name(tmp_path, monkeypatch, model):
    monkeypatch.setattr(placed, "MAX_SEQUENCE_TILES", 29)
    store = store_of(tmp_path, fits=GRID[:29], long=GRID)
    with pytest.raises(SitecalError, match=r"at most 29 tiles.*more: 'long'\."):
        require_suited(model, store)
    require_suited(ModelSettings(head="clam"), store)


@pytest.mark.parametrize("most_tiles", [7, 1000])
@pytest.mark.parametrize("step", [1, 2], ids=["all tiles", "every other"])
def test_the_encoder_sees_tiles_as_extracted_and_in_place(tmp_path, monkeypatch, most_tiles, step):
    monkeypatch.setattr(bag_task, "tiles_at_once", lambda *_: most_tiles)
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
    state = textbook.random_checkpoint(WIDTH)
    pinned = {"sha256": textbook.save_checkpoint(tmp_path, state), "layers": 2}
    places = [GRID[:11], GRID[::-1]]
    store = store_of(tmp_path, a=256 * places[0], b=256 * places[1])
    model = ModelSettings(head="slide-encoder", slide_encoder=pinned)
    standardiser = Standardiser(np.full(WIDTH, 3.0), np.linspace(1, 3, WIDTH))
    task = BagTask(store, [[1], [0]], standardiser, model=model, classes=2)
    task = task.keeping(lambda pieces: np.arange(sum(map(len, pieces))) % step == 0)

    got, _ = task.features(task.model(0), np.arange(2))

    for vector, slide in zip(got.cpu(), [1, 0], strict=True):
        tiles, own = (
            torch.tensor(x[::step].copy()).float() for x in (store.bag(slide), places[slide])
        )
        expected = textbook.slide_encoder(state, tiles, own, 2, textbook.PATTERNS)
        torch.testing.assert_close(vector, expected, atol=1e-4, rtol=1e-4)
