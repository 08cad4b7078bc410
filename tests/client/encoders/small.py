"""Encoders for tests: a tiny one of random weights, and real ones where the hub can be reached."""

import json

import pytest
import timm
import torch
from safetensors.torch import save_file

from sitecal_client.encoders.catalogue import find_encoder
from sitecal_client.encoders.weights import weights_folder
from sitecal_shared.errors import SitecalError

TINY = "tiny-vit"
NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=NEEDS_GPU)]


def tiny_weights(folder, seed=0, change=lambda state: None):
    torch.manual_seed(seed)
    arguments = {"depth": 1, "embed_dim": 32, "num_heads": 2, "patch_size": 32}
    model = timm.create_model("vit_tiny_patch16_224", **arguments)
    folder.mkdir(parents=True)
    change(state := model.state_dict())
    save_file(state, folder / "model.safetensors")
    preprocessing = {"input_size": [3, 224, 224], "interpolation": "bilinear", "num_classes": 1000}
    preprocessing |= {"mean": [0.5] * 3, "std": [0.5] * 3, "classifier": "head"}
    config = {"architecture": "vit_tiny_patch16_224", "model_args": arguments}
    (folder / "config.json").write_text(json.dumps({**config, "pretrained_cfg": preprocessing}))
    return folder


def real_weights(name):
    try:
        return weights_folder(find_encoder(name), None)
    except SitecalError:
        pytest.skip(f"{name} cannot be fetched from the hub")
