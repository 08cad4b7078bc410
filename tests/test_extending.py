import json

import h5py
import pandas as pd
import pytest
import torch
from pydantic import Field
from safetensors.torch import save_file

from sitecal_shared.settings.base import Settings
from sitecal_shared.settings.choices import Choice, choosing
from tests.client.slides.scans import scan
from tests.extended import extend, run_in
from tests.small_study import QUICK

TOYS = {
    "model.head": "peak",
    "model.sharpness": 2,
    "model.output": "cosine",
    "calibration.score": "margin",
    "adaptation.method": "centre",
}
COMMANDS = """
import json, sys
from sitecal.cli.main import app

for command in json.loads(sys.argv[1]):
    assert not app(command, standalone_mode=False)
"""
CHECK_STUDIES = """
import json, sys

sys.modules["torch"] = sys.modules["sitecal_client"] = None
from sitecal_shared.errors import SitecalError
from sitecal_shared.settings.idle import idle_notices
from sitecal_shared.settings_file import validated, with_changes
from sitecal_shared.study import Study

for changes in json.loads(sys.argv[1]):
    written = with_changes({"classes": ["a", "b"]}, changes)
    try:
        print(json.dumps(" ".join(idle_notices(validated(Study, written, source=""), written))))
    except SitecalError as error:
        print(json.dumps(str(error)))
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    copy = tmp_path_factory.mktemp("extended")
    assert len(set(extend(copy))) == 10  # for each of five parts, its file and its registry
    return copy


def test_the_toys_run_a_study_and_an_embedding(source, cohort, tmp_path):
    out, weights = tmp_path / "out", tmp_path / "specks"
    weights.mkdir()
    state = {"0.weight": torch.ones(16, 3, 16, 16) / 768, "0.bias": torch.arange(16.0) + 10}
    save_file(state, weights / "model.safetensors")
    scan(tmp_path / "slides/one.svs")
    given = ["--cases", cohort[0], "--features", cohort[1]]
    settings = {**QUICK, **TOYS}
    north = out / "sites/North"
    commands = [
        ["simulate", *given, "--out", out, *(f"--set={k}={v}" for k, v in settings.items())],
        ["site", "predict", "--dir", north, *given, "--out", tmp_path / "again.csv"],
        ["embed", tmp_path / "slides", "--encoder=specks", "--weights", weights, "--out", tmp_path],
    ]
    run_in(source, COMMANDS, json.dumps(commands, default=str))

    certificate = next(north.glob("releases/*/*.txt")).read_text(encoding="utf-8")
    assert "Head: peak" in certificate
    assert "Output layer: cosine" in certificate
    first = pd.read_csv(north / "predictions.csv", index_col="patient")
    probabilities = first.filter(regex="^p_")
    assert (probabilities.idxmax(axis=1).str[2:] == first["label"]).mean() > 0.6
    again = pd.read_csv(tmp_path / "again.csv", index_col="patient").loc[first.index]
    pd.testing.assert_frame_equal(again[probabilities.columns], probabilities, atol=1e-5)
    with h5py.File(tmp_path / "one.h5") as bag:
        vectors = torch.from_numpy(bag["features"][:]).float()
    assert vectors.shape[1] == 16
    assert torch.allclose(vectors.diff(dim=1), torch.tensor(1.0), atol=0.05)


def test_the_coordinator_checks_the_toys_without_their_code(source):
    pixels = {"model.head": "tile", "model.backbone.name": "resnet18"}
    expected = [
        ({**TOYS, "model.sharpness": -1}, "model.sharpness"),
        ({"model.sharpness": 2}, 'model.sharpness does nothing without model.head = "peak"'),
        ({**TOYS, "calibration.ood_score": "uncertainty"}, "doubts its weights"),
        ({**TOYS, "model.swag_rounds": 3}, 'cannot go with output = "cosine"'),
        ({**pixels, "adaptation.method": "centre"}, '"centre" is for embeddings'),
    ]
    studies = [TOYS, *(changes for changes, _ in expected)]
    valid, *said = map(json.loads, run_in(source, CHECK_STUDIES, json.dumps(studies)).splitlines())
    assert valid == ""
    for message, (_, words) in zip(said, expected, strict=True):
        assert words in message


def test_two_parts_cannot_declare_one_key():
    class One(Settings):
        rate: float = 0.1

    class Other(Settings):
        rate: float = Field(default=5, ge=1)

    class Section(Settings):
        part: str = "one"

    with pytest.raises(TypeError, match="declare 'rate'"):
        choosing(part={"one": Choice("", One), "other": Choice("", Other)})(Section)
