import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sitecal_client.training.selection import parts, select

bag_lengths = st.lists(st.integers(1, 300), min_size=1, max_size=150).map(np.array)


@given(lengths=bag_lengths, most=st.integers(1, 300), random=st.booleans())
def test_a_sample_is_distinct_tiles_of_the_right_bag_in_stored_order(lengths, most, random):
    starts, taken = lengths.cumsum() - lengths, np.minimum(lengths, most)
    chosen = select(starts, lengths, most, np.random.default_rng(0) if random else None)
    assert (np.diff(chosen.rows) > 0).all()
    assert np.array_equal(np.bincount(chosen.bag), taken)
    assert np.array_equal(np.searchsorted(starts, chosen.rows, "right") - 1, chosen.bag)


@pytest.mark.parametrize(("length", "taken"), [(7, 5), (10, 1), (23, 4)])
def test_every_tile_is_equally_likely(length, taken):
    same = np.ones(20_000, dtype=np.int64)
    chosen = select(0 * same, length * same, taken, np.random.default_rng(0))
    assert np.bincount(chosen.rows) / len(same) == pytest.approx(taken / length, abs=0.015)


@given(length=st.integers(1, 100_000))
def test_padding_is_small_and_belongs_to_no_bag(length):
    lengths = np.array([length])
    padded = select(np.array([5]), lengths, None, None).padded()
    assert length <= len(padded.rows) <= max(length + 63, 1.125 * length)
    assert np.array_equal(padded.rows[padded.bag < padded.size], 5 + np.arange(length))
    assert padded.rows.max() < 5 + length


@given(lengths=bag_lengths, most=st.integers(1, 20_000))
def test_parts_hold_every_bag_once_and_keep_to_their_limits(lengths, most):
    runs = [lengths[part] for part in parts(lengths, most)]
    assert np.array_equal(np.concatenate(runs), lengths)
    assert all(len(run) == 1 or (1 < len(run) <= 64 and run.sum() <= most) for run in runs)
