"""Every form of the per-tile arithmetic, with dropout on, against plain float32."""

import math

import numpy as np
import pytest
import torch

from sitecal_client.models.batch import Batch
from sitecal_client.models.head import build_head
from sitecal_client.models.ops import Dense, Ops
from sitecal_client.training.graphs import fill_with_noise
from sitecal_client.training.stepper import cpu_noise, gradient_and_loss
from sitecal_shared.settings.model import ModelSettings
from tests.client.models import reference
from tests.client.models.reference import needs_gpu

# The largest relative error allowed in the loss, and in any one layer's gradient.
TOLERANCE = {torch.float32: (1e-5, 1e-4), torch.bfloat16: (0.005, 0.05)}

every_form = pytest.mark.parametrize(
    ("device", "dtype", "fused"),
    [
        pytest.param("cpu", torch.float32, False, id="cpu-float32"),
        pytest.param("cpu", torch.bfloat16, False, id="cpu-bfloat16"),
        pytest.param("cuda", torch.float32, False, id="cuda-float32", marks=needs_gpu),
        pytest.param("cuda", torch.bfloat16, False, id="cuda-bfloat16", marks=needs_gpu),
        pytest.param("cuda", torch.bfloat16, True, id="cuda-kernels", marks=needs_gpu),
    ],
)


def recording_ops(device, fused):
    """Ops with the product's own noise, and the list of what they draw."""
    drawn, on_cpu, generator = [], cpu_noise(0), torch.Generator(device).manual_seed(0)

    def noise(shape):
        if device == "cpu":
            values = on_cpu(shape)
        else:
            words = torch.empty(math.prod(shape), dtype=torch.int64, device=device)
            fill_with_noise(words, generator)
            values = words.view(torch.uint8)[: len(words)].view(shape)
        drawn.append(values.cpu().clone())
        return values

    if fused:
        from sitecal_client.models.fused import FusedOps

        return FusedOps(noise), drawn
    return Ops(noise), drawn


def mask(noise, rate):
    cut = round(256 * rate)
    return (noise >= cut) / (1 - cut / 256)


@every_form
@pytest.mark.parametrize("name", reference.HEADS)
@pytest.mark.parametrize(
    ("width", "sizes", "lengths"),
    [(1024, {}, [700, 300]), (50, {"hidden": 141, "attention": 133}, [1, 3, 7, 400])],
    ids=["standard", "odd"],
)
def test_loss_and_gradients_agree_with_float32(device, dtype, fused, name, width, sizes, lengths):
    head = build_head(ModelSettings(head=name, **sizes), width=width, classes=3, seed=0)
    generator, padding = torch.Generator().manual_seed(1), 13
    bag = torch.arange(len(lengths) + 1).repeat_interleave(torch.tensor([*lengths, padding]))
    tiles, styles = torch.randn(2, len(bag), width, generator=generator)
    tiles = tiles + styles[bag]
    labels, class_weights = np.arange(len(lengths)) % 3, np.array([0.5, 2.0, 1.0])
    targets = torch.tensor(np.diag(class_weights)[labels] / len(labels), device=device).float()
    ops, drawn = recording_ops(device, fused)

    batch = Batch(tiles.to(device, dtype), bag.to(device), len(lengths), ops)
    result = gradient_and_loss(head.to(device), batch, targets).cpu()

    masks = [mask(*pair) for pair in zip(drawn, [0.1, 0.25, 1 - 0.75**2], strict=False)]
    loss, gradients = reference.loss_and_gradients(
        head, tiles, lengths, labels, class_weights, masks
    )
    assert result[-1].item() == pytest.approx(loss, rel=TOLERANCE[dtype][0])
    assert reference.worst_error(result[:-1], gradients) < TOLERANCE[dtype][1]


def identity(width, device):
    layer = Dense(width, width, np.random.default_rng(0))
    layer.load_state_dict({"weight": torch.eye(width), "bias": torch.zeros(width)})
    return layer.to(device)


@every_form
@pytest.mark.parametrize(("before", "after"), [(0, 0), (0.1, 0), (0, 0.25), (0.9, 0), (0.5, 0.5)])
def test_dropout_has_the_right_rate_and_mean(device, dtype, fused, before, after):
    ops, _ = recording_ops(device, fused)
    ones = torch.ones(8192, 50, dtype=dtype, device=device, requires_grad=True)
    out = ops.hidden(ones, identity(50, device), before=before, after=after).float()
    dropped, rate = (out == 0).float(), 1 - (1 - before) * (1 - after)
    assert dropped.mean().item() == pytest.approx(rate, abs=0.004)
    # Each of a random word's eight bytes must be as good as the others.
    assert (dropped.view(-1, 8).mean(0) - rate).abs().max() < 0.01
    assert out.mean().item() == pytest.approx(1, abs=0.02)
    torch.testing.assert_close(torch.autograd.grad(out.sum(), ones)[0].float(), out.detach())


def test_there_is_no_dropout_without_noise():
    ones = torch.ones(20, 8)
    assert torch.equal(Ops().hidden(ones, identity(8, "cpu"), before=0.5, after=0.5), ones)


def test_dropout_beside_the_kernels_leaves_the_noise_that_they_saved():
    fused = pytest.importorskip("sitecal_client.models.fused")
    buffer = torch.arange(256, dtype=torch.uint8)
    values = torch.ones(256, dtype=torch.bfloat16)
    dropped = fused.FusedOps(lambda shape: buffer.view(shape)).dropped(values, 0.25)
    assert buffer._version == 0
    assert torch.equal(dropped, Ops(lambda shape: buffer.clone()).dropped(values, 0.25))
