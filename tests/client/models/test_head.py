import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sitecal_client.models.batch import Batch
from sitecal_client.models.head import build_head
from sitecal_client.models.weights import flat_weights, load_flat_weights
from sitecal_shared.errors import SitecalError
from sitecal_shared.settings.model import ModelSettings
from tests.client.models import reference

every_head = pytest.mark.parametrize("name", reference.HEADS)


def head_of(name="abmil", seed=0, width=24):
    return build_head(ModelSettings(head=name), width=width, classes=3, seed=seed)


def batch_of(lengths, padding=0):
    generator = torch.Generator().manual_seed(0)
    tiles = 5 * torch.randn(sum(lengths) + padding, 24, generator=generator)
    bag = torch.arange(len(lengths) + 1).repeat_interleave(torch.tensor([*lengths, padding]))
    return Batch(tiles, bag, len(lengths))


def assert_matches_reference(head, lengths, padding=0):
    batch = batch_of(lengths, padding)
    expected = reference.logits(reference.weights_of(head), batch.tiles, lengths)
    torch.testing.assert_close(head(batch), expected)


@every_head
@pytest.mark.parametrize("lengths", [[1], [3], [7], [1, 3, 7]])
def test_t9_tiny_bags(name, lengths):
    assert_matches_reference(head_of(name), lengths)


@every_head
@given(lengths=st.lists(st.integers(1, 30), min_size=1, max_size=8), padding=st.integers(0, 9))
def test_neighbours_and_padding_change_nothing(name, lengths, padding):
    assert_matches_reference(head_of(name), lengths, padding)


@pytest.mark.parametrize("bags", [64, 65, 128, 200])
def test_many_bags(bags):
    assert_matches_reference(head_of(), [1 + bag % 3 for bag in range(bags)], padding=5)


@every_head
def test_logits_can_be_differentiated_by_the_tiles(name):
    head, batch = head_of(name).eval(), batch_of([4, 9])
    tiles = batch.tiles.clone().requires_grad_()
    (got,) = torch.autograd.grad(head(batch.with_tiles(tiles)).square().sum(), tiles)
    expected = reference.logits(reference.weights_of(head), tiles, [4, 9]).square().sum()
    torch.testing.assert_close(got, torch.autograd.grad(expected, tiles)[0])


def test_first_weights_depend_on_the_seed_alone():
    before = torch.get_rng_state()
    first = flat_weights(head_of(seed=4))
    assert torch.equal(torch.get_rng_state(), before)
    torch.rand(3)
    assert np.array_equal(flat_weights(head_of(seed=4)), first)
    assert not np.array_equal(flat_weights(head_of(seed=5)), first)


@pytest.mark.parametrize(
    ("width", "hidden", "attention"),
    [(1, 64, 48), (192, 128, 96), (384, 256, 192), (768, 512, 384), (1536, 512, 384)],
)
def test_default_sizes(width, hidden, attention):
    pooling = head_of(width=width).pooling
    assert (pooling.features, pooling.score.in_features) == (hidden, attention)


def test_flat_weights_are_copies_that_carry_the_whole_head():
    source, target, batch = head_of(seed=1), head_of(seed=2), batch_of([5])
    weights = flat_weights(source)
    load_flat_weights(target, weights)
    weights[:] = 0
    assert torch.equal(target(batch), source(batch))
    assert flat_weights(source).any()


def test_another_heads_weights_are_refused():
    with pytest.raises(SitecalError, match="weights for a head of"):
        load_flat_weights(head_of("abmil"), flat_weights(head_of("mean")))
