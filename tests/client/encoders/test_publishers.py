"""The publishers' code is gated, so these use stand-ins that offer the same calls."""

import json
import sys
from textwrap import dedent

import h5py
import numpy as np
import pytest
import torch
import transformers.dynamic_module_utils
from safetensors.torch import save_file

from sitecal_client.embedding.recipe import Recipe, Setup
from sitecal_client.embedding.run import embed
from sitecal_client.encoders.catalogue import CATALOGUE
from sitecal_client.encoders.loading import load_encoder
from sitecal_client.encoders.publishers import gigapath_slide
from sitecal_shared.errors import SitecalError
from tests.client.slides.scans import scan

REMOTE = """
    from types import SimpleNamespace
    import torch
    from transformers import PretrainedConfig, PreTrainedModel

    class Config(PretrainedConfig):
        model_type = "stand-in"

    class Model(PreTrainedModel):
        config_class = Config

        def __init__(self, config):
            super().__init__(config)
            self.gain = torch.nn.Parameter(torch.zeros(1))
            self.post_init()

        def forward(self, pixel_values):
            return SimpleNamespace(pooler_output=self.gain * pixel_values.mean(dim=(2, 3)))

        def return_conch(self):
            return torch.nn.Sequential(torch.nn.AvgPool2d(448), torch.nn.Flatten()), None

        def encode_slide_from_patch_features(self, features, coords, size):
            return torch.cat([self.gain * features.mean(1), coords.amax(1) / size], 1)
"""
CONCH = """
    import torch

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.visual = torch.nn.Linear(3, 2, bias=False)

        def encode_image(self, images, proj_contrast=True, normalize=True):
            assert not proj_contrast and not normalize
            return self.visual(images.mean(dim=(2, 3)))

    def create_model_from_pretrained(name, path):
        model = Model()
        model.load_state_dict(torch.load(path), strict=False)
        return model, None
"""
GIGAPATH = """
    import torch
    from timm.models import register_model

    class Model(torch.nn.Linear):
        def forward(self, features, coords, all_layer_embed=False):
            return [self.weight * layer + coords.amax(1) for layer in range(13)]

    @register_model
    def gigapath_slide_enc12l768d(**arguments):
        return Model(1, 1, bias=False)
"""


@pytest.fixture
def remote(tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "m"))
    (folder := tmp_path / "remote").mkdir()
    (folder / "stand_in.py").write_text(dedent(REMOTE))
    classes = {"AutoConfig": "stand_in.Config", "AutoModel": "stand_in.Model"}
    (folder / "config.json").write_text(json.dumps({"model_type": "stand-in", "auto_map": classes}))
    save_file({"gain": torch.tensor([2.0])}, folder / "model.safetensors")
    monkeypatch.syspath_prepend(tmp_path / "m")
    yield folder
    forget("transformers_modules")


@pytest.fixture
def install(tmp_path, monkeypatch):
    def write(package, module, code):
        (tmp_path / package).mkdir()
        (tmp_path / package / f"{module}.py").write_text(dedent(code))
        monkeypatch.syspath_prepend(tmp_path)

    yield write
    forget("conch", "gigapath")


def forget(*packages):
    for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
        del sys.modules[name]


def trusted(name, folder):
    return load_encoder(CATALOGUE[name], weights=folder, trust_publisher_code=True)


def test_a_publishers_code_runs_only_once_the_site_opts_in(remote, tmp_path):
    with (remote / "stand_in.py").open("a") as code:
        code.write(f"open({str(tmp_path / 'ran')!r}, 'w').close()\n")
    for entry in CATALOGUE.values():
        if entry.publisher_code:
            with pytest.raises(SitecalError, match="--trust-publisher-code"):
                load_encoder(entry, weights=remote)
    with pytest.raises(SitecalError, match="Cannot load"):
        trusted("phikon-v2", remote)  # which needs no code, so never gets to run any
    assert not (tmp_path / "ran").exists()
    assert trusted("hibou-b", remote).network(torch.ones(1, 3, 4, 4)).tolist() == [[2, 2, 2]]
    assert (tmp_path / "ran").exists()


def test_titan_gives_one_vector_for_a_slide_and_keeps_its_tiles(remote, tmp_path):
    setup = Setup(weights=remote, trust_publisher_code=True)
    embed([scan(tmp_path / "s.svs")], tmp_path / "out", Recipe(encoder="titan"), setup)
    with h5py.File(tmp_path / "out/s.h5") as bag:
        tiles, coords = bag["tile_features"][:], bag["coords"][:]
        assert tiles.shape == (len(coords), 3)
        expected = [*2 * tiles.mean(0), *coords.max(0) / 512]
        np.testing.assert_allclose(bag["features"], [expected], rtol=1e-2)


def test_conch_is_built_by_its_package_and_checked(install, tmp_path):
    torch.save({"visual.weight": torch.ones(2, 3)}, tmp_path / "pytorch_model.bin")
    with pytest.raises(SitecalError, match="Install it from"):
        trusted("conch", tmp_path)
    install("conch", "open_clip_custom", CONCH)
    assert trusted("conch", tmp_path).network(torch.ones(1, 3, 4, 4)).tolist() == [[3, 3]]
    torch.save({"other": torch.ones(1)}, tmp_path / "pytorch_model.bin")
    with pytest.raises(SitecalError, match=r"lack 'visual\.weight'"):
        trusted("conch", tmp_path)


def test_gigapaths_slide_encoder_gets_its_own_grid(install, tmp_path):
    install("gigapath", "slide_encoder", GIGAPATH)
    torch.save({"model": {"weight": torch.ones(1, 1)}}, tmp_path / "slide_encoder.pth")
    slide = gigapath_slide(CATALOGUE["gigapath-slide"], tmp_path)
    vector = slide.vector(slide.model, torch.zeros(1, 1, 1536), torch.tensor([[[1, 2]]]))
    assert vector.tolist() == [[11 + 256, 11 + 512]]
