import hashlib

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from pydantic import ValidationError

from sitecal_client.models.head import build_head
from sitecal_client.models.weights import flat_weights
from sitecal_client.pixels.backbone import FOLDER_VARIABLE, Backbone
from sitecal_client.pixels.pinning import pin
from sitecal_shared.errors import SitecalError
from sitecal_shared.settings.images import BackboneSettings
from sitecal_shared.settings.model import ModelSettings
from sitecal_shared.study import Study

TILE = {"head": "tile", "backbone": {"name": "test_resnet", "pixels": 32}}


@pytest.fixture
def pretrained(tmp_path, monkeypatch):
    network, file = timm.create_model("test_resnet").eval(), tmp_path / "model.safetensors"
    safetensors.torch.save_file(network.state_dict(), file)
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
    return network, hashlib.sha256(file.read_bytes()).hexdigest()


def backbone(**given):
    return Backbone(BackboneSettings(**TILE["backbone"] | given), np.random.default_rng(0))


def test_first_weights_depend_on_the_seed_alone_and_leave_torchs_generator_alone():
    settings, before = ModelSettings(**TILE), torch.get_rng_state()
    first, *_, other, again = (
        flat_weights(build_head(settings, width=1, classes=2, seed=seed))
        for seed in (1, 2, 3, 4, 1)
    )
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert torch.equal(torch.get_rng_state(), before)


def test_frozen_stages_compute_as_published_and_do_not_travel(pretrained):
    network, sha256 = pretrained
    assert pin("test_resnet") == sha256
    ours, tiles = backbone(sha256=sha256, trained_stages=1), 255 * torch.rand(2, 3, 32, 32)
    config = network.pretrained_cfg
    mean, spread = (torch.tensor(config[key]).view(3, 1, 1) for key in ("mean", "std"))
    expected = network.forward_features((tiles / 255 - mean) / spread).mean(dim=(2, 3))
    torch.testing.assert_close(ours(tiles), expected, atol=1e-5, rtol=1e-4)
    travelling = {name for name, _ in ours.named_parameters()}
    last = {f"network.layer4.{name}" for name, _ in network.layer4.named_parameters()}
    assert travelling == {"statistics.values", *last}


def test_other_weights_than_those_pinned_are_refused(pretrained):
    with pytest.raises(SitecalError, match=f"has the SHA-256 {pretrained[1]}.*{FOLDER_VARIABLE}"):
        backbone(sha256="0" * 64)
    with pytest.raises(SitecalError, match="do not fit test_byobnet"):
        backbone(name="test_byobnet", sha256=pretrained[1])


def test_an_unknown_architecture_is_refused_with_ones_like_it():
    with pytest.raises(SitecalError, match=r"no architecture 'resnet19'.*such as"):
        backbone(name="resnet19")


def test_a_transformer_takes_the_size_asked_for():
    assert backbone(name="test_vit")(torch.zeros(2, 3, 32, 32)).shape == (2, 64)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model": {"head": "tile"}}, "go together"),
        ({"model": TILE | {"backbone": {"name": "hf-hub:someone/code"}}}, "pattern"),
        ({"model": TILE | {"backbone": {"name": "resnet18.a1_in1k"}}}, "sitecal backbone pin"),
        ({"model": TILE | {"backbone": {"name": "resnet18", "trained_stages": 1}}}, "at random"),
        ({"model": TILE | {"swag_rounds": 2}}, "running variances"),
        ({"model": TILE, "elimination": {"method": "proxy"}}, "clusters"),
        ({"model": TILE, "adaptation": {"method": "adacontrast"}}, "for embeddings"),
        ({"model": TILE, "training": {"batching": "whole"}}, "samples tiles"),
        ({"model": TILE, "training": {"patients_per_step": 4}}, "16 tiles"),
        ({"training": {"augmentation": {}}}, "reads pixels"),
    ],
)
def test_impossible_settings_are_refused_by_name(changes, cause):
    with pytest.raises(ValidationError, match=cause):
        Study(classes=("a", "b"), **changes)
