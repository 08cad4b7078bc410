"""Each route of attention against the written-out softmax."""

import pytest
import torch

from sitecal_client.models import attention
from tests.client.models.reference import relative_error

COUNTS = torch.tensor([300, 7])


def inputs(dtype):
    drawn = torch.randn(4, 2, 3, 300, 8, generator=torch.Generator().manual_seed(0)).to(dtype)
    return [part.requires_grad_() for part in drawn]


def written_out(query, key, value):
    unseen = torch.where(torch.arange(300) < COUNTS[:, None, None, None], 0, -torch.inf)
    scores = query.double() @ key.double().mT / 8**0.5 + unseen
    return scores.softmax(-1) @ value.double(), scores.logsumexp(-1, keepdim=True), unseen


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.bfloat16, 0.01)])
def test_values_masses_and_gradients(monkeypatch, dtype, error):
    monkeypatch.setattr(attention, "_CPU_SCORES", 1000)
    *given, upstream = inputs(dtype)
    got, expected = attention.attend_with_masses(*given, COUNTS), written_out(*given)[:2]
    slopes = [torch.autograd.grad(result[0], given, upstream) for result in (got, expected)]
    for pair in zip([*got, *slopes[0]], [*expected, *slopes[1]], strict=True):
        assert relative_error(*pair) < error


def test_attention_to_every_key_in_bfloat16():
    query, key, value, _ = inputs(torch.bfloat16)
    expected = written_out(query, key, value)[0][0]
    assert relative_error(attention.attend(query, key, value)[0], expected) < 0.01


def test_the_masses_as_a_gpu_finds_them(monkeypatch):
    monkeypatch.setattr(attention, "_GPU_SCORES", 100_000)
    query, key, value, _ = inputs(torch.float32)
    _, expected, unseen = written_out(query, key, value)
    torch.testing.assert_close(attention.masses_alone(query, key, unseen), expected.float())
