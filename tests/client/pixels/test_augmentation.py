import io

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import gaussian_filter

from sitecal_client.pixels import stains
from sitecal_client.pixels.augmentation import blurred, degraded, turned
from sitecal_client.pixels.interventions import restained
from sitecal_client.pixels.jpeg import compressed
from sitecal_client.training.stepper import cpu_noise
from sitecal_shared.settings.images import AugmentationSettings


def tiles_of(count, side=32, seed=0):
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=(count, 3, side, side)), 0.6)
    return torch.from_numpy((150 + 60 * noise).clip(0, 255).astype(np.uint8))


def test_turning_gives_each_of_a_squares_eight_symmetries_and_nothing_else():
    (tile,) = tiles_of(1, side=5)
    expected = [one.rot90(n, (1, 2)) for one in (tile, tile.flip(1)) for n in range(4)]
    found = turned(tile.expand(200, -1, -1, -1), np.random.default_rng(0))
    assert {one.numpy().tobytes() for one in found} == {one.numpy().tobytes() for one in expected}


@pytest.mark.parametrize(("quality", "side"), [(50, 32), (75, 43), (95, 32)])
def test_compression_loses_what_libjpeg_loses(quality, side):
    tiles, saved = tiles_of(1, side), io.BytesIO()
    Image.fromarray(tiles[0].permute(1, 2, 0).numpy()).save(saved, "JPEG", quality=quality)
    real = torch.from_numpy(np.array(Image.open(saved))).permute(2, 0, 1).float()
    ours = compressed(tiles, torch.tensor([quality]))[0]
    assert (ours - real).abs().mean() < 0.25 * (tiles[0] - real).abs().mean()


def test_each_tile_is_blurred_by_its_own_sigma():
    tiles, sigmas = tiles_of(2), (0.5, 2.0)
    for tile, ours, sigma in zip(tiles, blurred(tiles, torch.tensor(sigmas)), sigmas, strict=True):
        expected = gaussian_filter(tile.double().numpy(), (0, sigma, sigma), radius=6)
        np.testing.assert_allclose(ours[:, 6:-6, 6:-6], expected[:, 6:-6, 6:-6], atol=0.01)


@pytest.mark.parametrize(("jpeg", "blur"), [(0.5, 0), (0, 0.1), (0, 0)])
def test_the_shares_degraded_are_those_asked_for(jpeg, blur):
    tiles = tiles_of(500, side=16)
    changed = degraded(tiles, AugmentationSettings(jpeg=jpeg, blur=blur), np.random.default_rng(0))
    share = (changed != tiles).flatten(1).any(dim=1).float().mean()
    assert share == pytest.approx(jpeg + blur, abs=0.07)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.tuples(*[st.integers(0, 255)] * 3))
def test_any_colour_comes_back_from_its_stains(colour):
    tile = torch.tensor(colour, dtype=torch.uint8).view(1, 3, 1, 1)
    torch.testing.assert_close(
        stains.coloured(stains.amounts(tile)), tile.float(), atol=0.01, rtol=0
    )


def test_restaining_changes_the_colour_and_keeps_the_structure():
    tiles = (
        tiles_of(16).float() * torch.rand(16, 3, 1, 1, generator=torch.manual_seed(0)).add(2) / 3
    )
    changed = restained(tiles, cpu_noise(0))
    assert (changed - tiles).mean(dim=(2, 3)).abs().mean() > 3
    for before, after in zip(tiles[:, 1], changed[:, 1], strict=True):
        assert np.corrcoef(before.flatten(), after.flatten())[0, 1] > 0.9
