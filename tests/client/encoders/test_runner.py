import numpy as np
import pytest
import torch

from sitecal_client.encoders import runner as runner_module
from sitecal_client.encoders.catalogue import find_encoder
from sitecal_client.encoders.loading import Loaded, load_encoder
from sitecal_client.encoders.networks import Network
from sitecal_client.encoders.runner import Precision, Runner
from sitecal_shared.errors import SitecalError
from tests.client.encoders.small import DEVICES, NEEDS_GPU, TINY, tiny_weights

TILES = torch.randint(
    0, 256, (5, 3, 224, 224), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
)


def custom(vectors, device):
    loaded = Loaded(find_encoder("uni"), Network(torch.nn.Identity(), vectors), None, "0")
    return Runner(loaded, torch.device(device))


def run(runner, tiles, **options):
    tiles = tiles.to(runner.device)
    if not runner.prepared:
        runner.prepare(tiles, expected_tiles=1, **options)
    return runner.finish(runner.start(tiles))


def cosines(ours, exact):
    return torch.cosine_similarity(torch.from_numpy(ours), torch.from_numpy(exact))


@pytest.fixture
def float16_everywhere(monkeypatch):
    monkeypatch.setattr(runner_module, "_precisions", lambda *_: [Precision(torch.float16)])


@pytest.mark.parametrize("device", DEVICES)
def test_w6_a_tile_that_overflows_float16_is_done_again_in_float32(device, float16_everywhere):
    runner = custom(lambda _, tiles: tiles[:, :, 0, 0] * 4e4, device)
    run(runner, torch.full_like(TILES, 140))
    assert runner.precision == Precision(torch.float16)
    tiles = torch.full_like(TILES, 140)
    tiles[3] = 255
    expected = runner.normalised(tiles.to(device), torch.float32)[:, :, 0, 0].cpu() * 4e4
    assert expected.max() > torch.finfo(torch.float16).max
    np.testing.assert_allclose(run(runner, tiles), expected, rtol=2e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_arithmetic_that_disagrees_with_float32_is_not_used(device, float16_everywhere):
    runner = custom(lambda _, tiles: (tiles[:, 0, 0] + 3000) - 3000, device)
    run(runner, TILES)
    assert runner.precision == Precision()


@pytest.fixture
def tiny(tmp_path):
    def make(device, change=lambda state: None, **options):
        folder = tiny_weights(tmp_path / str(len(list(tmp_path.iterdir()))), change=change)
        return Runner(
            load_encoder(find_encoder(TINY), weights=folder), torch.device(device), **options
        )

    return make


@pytest.mark.parametrize("device", DEVICES)
def test_fp8_is_kept_only_if_it_agrees_with_float32(device, tiny, monkeypatch):
    if device == "cpu":
        with pytest.raises(SitecalError, match="fp8 needs an NVIDIA"):
            tiny(device, fp8=True)
        monkeypatch.setattr(runner_module, "has_fp8", lambda _: True)
    runner = tiny(device, fp8=True)
    assert cosines(run(runner, TILES, compile=False), run(tiny(device), TILES)).min() >= 0.99
    assert runner.precision.fp8

    def cancelling(state):
        """Two large, equal activations are subtracted, and only their rounding is left."""
        state["blocks.0.mlp.fc1.weight"][:2] = 0
        state["blocks.0.mlp.fc1.bias"][:2] = torch.tensor([21.0, 21.02])
        state["blocks.0.mlp.fc2.weight"][:, :2] = 0
        state["blocks.0.mlp.fc2.weight"][0, :2] = torch.tensor([1.0, -1.0])

    with pytest.raises(SitecalError, match=r"cosine of 0\.\d+ with float32's, and 0\.99"):
        run(tiny(device, cancelling, fp8=True), TILES, compile=False)


@NEEDS_GPU
def test_compiled_kernels_agree_on_a_batch_that_is_not_full(tiny):
    runner = tiny("cuda", batch=8)
    assert cosines(run(runner, TILES, compile=True), run(tiny("cuda"), TILES)).min() > 0.9999
    assert runner.compiled


def test_a_machine_that_cannot_compile_still_embeds(tiny, monkeypatch, caplog):
    def broken(*_, **__):
        raise RuntimeError("no C compiler")

    monkeypatch.setattr(torch, "compile", lambda *_, **__: broken)
    np.testing.assert_array_equal(run(tiny("cpu"), TILES, compile=True), run(tiny("cpu"), TILES))
    assert "no C compiler" in caplog.text
