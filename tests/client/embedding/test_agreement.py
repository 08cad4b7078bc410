"""The whole pipeline with real weights, against a plain float32 loop that shares none of it."""

from dataclasses import replace

import h5py
import pytest
import timm
import torch
import transformers

from sitecal_client.embedding.recipe import Recipe, Setup
from sitecal_client.embedding.run import embed
from sitecal_client.encoders.encoder import Preprocessing
from tests.bench.embedding_baseline import Tiles
from tests.client.encoders.small import DEVICES, real_weights
from tests.client.slides.scans import OVAL, scan


def plain_model(name, folder):
    if "resnet" in name:
        return timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()
    model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32).eval()
    return lambda tiles: model(tiles).last_hidden_state[:, 0]


def least_cosine(name, slides, out, device, **setup):
    folder = real_weights(name)
    setup = Setup(weights=folder, devices=(device,), **setup)
    bags = embed(slides, out, Recipe(encoder=name), setup).bags()
    assert len(bags) == len(slides)
    tiles = Tiles(bags.values(), Preprocessing(interpolation="bicubic"))
    model = plain_model(name, folder)
    with torch.no_grad():
        plain = torch.cat([model(batch) for batch in torch.utils.data.DataLoader(tiles, 8)])
    ours = []
    for bag in bags.values():
        with h5py.File(bag) as file:
            ours.append(torch.from_numpy(file["features"][:]))
    return torch.cosine_similarity(torch.cat(ours), plain).min().item()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "facebook/dinov2-small"])
def test_synthetic_pyramids_embed_as_in_a_plain_loop(name, device, tmp_path):
    small = replace(OVAL, box=(130, 130, 380, 380))
    slides = [
        scan(tmp_path / "rgb.svs", small, tile=240),
        scan(tmp_path / "ycbcr.tif", small, mpp=0.265, vendor="generic", colour="ycbcr"),
    ]
    assert least_cosine(name, slides, tmp_path / "out", device) >= 0.999


@pytest.mark.parametrize("device", DEVICES)
def test_a_real_slide_embeds_as_in_a_plain_loop(real_data, device, tmp_path):
    slides = [real_data / "slides/CMU-1-Small-Region.svs"]
    assert least_cosine("timm/resnet18.a1_in1k", slides, tmp_path, device) >= 0.999
