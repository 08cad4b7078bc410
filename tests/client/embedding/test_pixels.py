"""Resizing and stain normalisation, against Pillow and torchstain."""

import numpy as np
import pytest
import torch
import torchstain
from PIL import Image

from sitecal_client.embedding import stain
from sitecal_client.embedding.resizing import resize, resize_by_products
from sitecal_client.embedding.stain import fit_macenko, fit_reinhard
from sitecal_client.encoders.catalogue import CATALOGUE
from sitecal_client.slides.slide import BadSlide
from tests.client.encoders.small import DEVICES
from tests.client.slides.scans import EVERYWHERE, pixels


def tile(side=128):
    return torch.tensor(pixels(EVERYWHERE)[:side, :side])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("side", [96, 256, 483])
@pytest.mark.parametrize("name", ["uni", "gigapath", "conch"])
def test_resizing_is_pillows(name, side, device):
    wanted = CATALOGUE[name].preprocessing
    resample = Image.Resampling[wanted.interpolation.upper()]
    image = Image.fromarray(tile(side).numpy()).resize((wanted.before_crop,) * 2, resample)
    expected = np.asarray(image)[16:-16, 16:-16] if name == "gigapath" else np.asarray(image)
    tiles = tile(side)[None].to(device)
    by_products = resize_by_products(tiles.permute(0, 3, 1, 2), wanted, torch.float32)
    for resized in (resize(tiles, wanted), by_products):
        error = np.abs(resized[0].permute(1, 2, 0).cpu().numpy().astype(int) - expected)
        assert error.max() <= 2
        assert error.mean() < 0.15


@pytest.mark.parametrize("device", DEVICES)
def test_macenko_is_torchstains(device):
    planes = tile().permute(2, 0, 1)
    expected, _, _ = torchstain.normalizers.MacenkoNormalizer(backend="torch").normalize(planes)
    ours = fit_macenko(tile().reshape(-1, 3))(planes[None].to(device))[0].cpu()
    assert (ours.permute(1, 2, 0) - expected).abs().max() <= 1
    assert (ours.float() - planes).abs().mean() > 5


@pytest.mark.parametrize("device", DEVICES)
def test_reinhard_is_torchstains(device, monkeypatch):
    oracle = torchstain.normalizers.ReinhardNormalizer(backend="torch")
    planes = tile().permute(2, 0, 1)
    oracle.fit(planes.flip(0))
    monkeypatch.setattr(stain, "_REFERENCE_LAB", (oracle.target_means, oracle.target_stds))
    normalise = fit_reinhard(tile().reshape(-1, 3))
    ours = normalise(planes[None].to(device))[0].cpu().int()
    assert (ours.permute(1, 2, 0) - oracle.normalize(planes)).abs().max() <= 1
    assert (ours - planes).abs().float().mean() > 5


@pytest.mark.parametrize("fit", [fit_macenko, fit_reinhard])
@pytest.mark.parametrize("grey", [100, 245])
def test_an_image_without_stain_is_refused(fit, grey):
    with pytest.raises(BadSlide, match="too little stain"):
        fit(torch.full((4096, 3), grey, dtype=torch.uint8))
