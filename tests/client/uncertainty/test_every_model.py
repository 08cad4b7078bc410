"""Poolings, output layers and elimination together: in a federation, then in `site predict`.

By default each choice runs at least once. SITECAL_EVERY_MODEL=1 runs every combination.
"""

import os
from itertools import product

import h5py
import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from sitecal.demo.hospitals import WIDTH, Hospital, write_hospitals
from sitecal_client.cases.columns import Columns
from sitecal_client.daily.erasure.forget import forget
from sitecal_client.daily.store import Store
from sitecal_client.models.pretrained import FOLDER_VARIABLE
from sitecal_client.release.predict import predict
from sitecal_client.release.release import load_release
from sitecal_server.rounds.study import run_study
from sitecal_shared.settings.output import OUTPUTS
from tests.client.models import textbook
from tests.client.models.names import OF_EMBEDDINGS
from tests.small_study import direct_link, propose, quick_study, read_table, site_folders

HOSPITALS = (
    Hospital("North", 60, (0.4, 0.3, 0.3), style=1.0, ambiguity=0.7),
    Hospital("South", 55, (0.3, 0.4, 0.3), style=2.0, ambiguity=0.7),
    Hospital("West", 28, (0.5, 0.0, 0.5), style=2.0, ambiguity=0.7),  # too small to train
)
TILES = 8
LAYERS = {name: {"model__output": name} for name in OUTPUTS} | {
    "ensemble": {"model__members": 2},
    "swag": {"model__swag_rounds": 2},
}
TINY = {
    **{"training__rounds": 2, "training__steps": 1, "training__patients_per_step": 8},
    **{"model__hidden": 16, "model__output_width": 32, "model__random_features": 32},
    **{"model__draws": 4, "model__surest_tiles": 3, "adaptation__steps": 1},
}
ELIMINATION = {
    **{"elimination__method": "proxy", "elimination__rounds": 2},
    **{"elimination__share": 0.4, "elimination__fewest_tiles": 2},
}
SOME = [
    ("abmil", "sngp", True),
    ("clam", "variational", False),
    ("transmil", "mc-dropout", True),
    ("mean", "swag", True),
    ("linear", "vbll", False),
    ("linear", "vbll-generative", True),
    ("slide-encoder", "ensemble", False),
]
EVERY = list(product(OF_EMBEDDINGS, LAYERS, [False, True]))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    cases, features = write_hospitals(tmp_path_factory.mktemp("tiny"), HOSPITALS, seed=1)
    for path in features.iterdir():
        with h5py.File(path, "r+") as file:
            file["features"] = file.pop("features")[()][:TILES]
            file["coords"] = 256 * np.stack(np.divmod(np.arange(TILES), 3), axis=1)
    return cases, features


def studied(tiny, tmp_path, **settings):
    folders = site_folders(tiny, tmp_path / "sites")
    run_study(direct_link(folders, masked=False), propose(folders, **TINY | settings))
    return folders


@pytest.mark.parametrize(
    ("pooling", "layer", "eliminate"), EVERY if os.environ.get("SITECAL_EVERY_MODEL") else SOME
)
def test_prediction_gives_the_numbers_of_calibration(
    tiny, tmp_path, monkeypatch, pooling, layer, eliminate
):
    settings = {"model__head": pooling, **LAYERS[layer], **(ELIMINATION if eliminate else {})}
    if pooling == "slide-encoder":
        monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
        checksum = textbook.save_checkpoint(tmp_path, textbook.random_checkpoint(WIDTH))
        settings["model__slide_encoder"] = {"sha256": checksum, "layers": 2, "trained_layers": 1}
    score = "uncertainty" if layer != "softmax" and eliminate else "probability"
    folders = studied(tiny, tmp_path, calibration__ood_score=score, **settings)

    for site in ("North", "West"):
        expected = pd.read_csv(folders[site].predictions).iloc[::3].set_index("patient")
        cases = read_table(tiny[0])[["patient", "slide"]].iloc[::-1]
        cases = cases[cases["patient"].isin(expected.index)]
        predicted = predict(folders[site], cases, tiny[1], columns=Columns())
        found = predicted.table.set_index("patient").loc[expected.index]
        numbers = [*expected.filter(like="p_"), "ood_score", "epistemic", "aleatoric"]
        assert found[numbers].to_numpy() == pytest.approx(expected[numbers].to_numpy(), abs=1e-5)
        doubts = layer != "softmax" and (layer, site) != ("sngp", "West")
        assert (found["epistemic"] > 0).any() == doubts
        assert found["ood_score"].nunique() == len(found)
        assert bool(predicted.release.pipeline.tile_filter) == eliminate


def test_sngp_says_what_each_site_holds_and_lacks(tiny, tmp_path):
    folders = studied(tiny, tmp_path, model__output="sngp", calibration__ood_score="uncertainty")
    north, west = (load_release(folders[site]).pipeline for site in ("North", "West"))
    assert (north.ood_score, list(north.posterior)) == ("uncertainty", ["explained"])
    assert (west.ood_score, list(west.posterior)) == ("mahalanobis", [])
    for site, folder in folders.items():
        results = folder.studies()[0].results.read_text()
        assert ("is the Mahalanobis distance" in results) == (site == "West")

    splits = read_table(folders["North"].root / "splits.csv")
    for split in ("train", "tune"):
        patient = splits["patient"][splits["split"] == split].iloc[0]
        (model,) = forget(Store(folders["North"]), patient).shaped
        assert model.in_precision == (split == "train")


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"model__swag_rounds": 2, "model__output": "sngp"}, 'cannot go with output = "sngp"'),
        ({"model__swag_rounds": 2, "model__members": 3}, "cannot go with members = 3"),
        ({"model__swag_rounds": 5}, "at most training.rounds, which is 4"),
        ({"model__output": "mc-dropout", "model__output_dropout": 0}, "needs an output_dropout"),
        ({"calibration__ood_score": "uncertainty"}, "choose another model.output"),
    ],
)
def test_what_cannot_work_is_refused_by_name(settings, named):
    with pytest.raises(ValidationError, match=named):
        quick_study(**settings)
