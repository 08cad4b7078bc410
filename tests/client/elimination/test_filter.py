import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sitecal_client.elimination.filter import (
    TileFilter,
    filter_arrays,
    filtered,
    quantile_cutoff,
    staying,
)
from sitecal_client.elimination.sample import sampled_tiles
from sitecal_shared.elimination import largest_shape
from sitecal_shared.protocol.step import Dimensions
from sitecal_shared.study import Study
from tests.client.training.cohort import CPU, Cohort

# Few distinct values, so that ties abound.
AMBIGUITIES = st.lists(st.integers(0, 30), min_size=1, max_size=80).map(lambda v: np.array(v) / 30)
KINDS = {
    "cutoff": ({"method": "proxy"}, 0.7),
    "quantile": ({"method": "proxy", "proxy": "network", "rule": "quantile"}, 0.6),
    "clusters": ({"method": "clusters"}, 2),
}


def random_filter(kind, width=16):
    settings, level = KINDS[kind]
    study = Study(classes=("a", "b"), elimination=settings)
    shape = largest_shape(study.elimination, width, 2)
    parameters = 0.3 * np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
    return filter_arrays(Dimensions(study, width, 0), parameters, level)


@given(AMBIGUITIES, st.floats(0, 1), st.randoms())
def test_a_slide_keeps_its_16_least_ambiguous_tiles_in_any_order(ambiguity, cutoff, random):
    kept = staying(ambiguity, cutoff, 16)
    assert kept.sum() >= min(16, len(ambiguity)) and kept[ambiguity <= cutoff].all()
    assert ambiguity[kept].max() < ambiguity[~kept].min(initial=2)
    spared = kept & (ambiguity > cutoff)
    assert all((ambiguity < value).sum() < 16 for value in ambiguity[spared])
    order = random.sample(range(len(kept)), len(kept))
    assert np.array_equal(staying(ambiguity[order], cutoff, 16), kept[order])


@given(st.integers(1, 200), st.sampled_from([0.2, 0.4, 0.6, 0.9]))
def test_the_quantile_rule_drops_its_share_and_never_empties_a_bag_of_ties(tiles, share):
    distinct, tied = np.linspace(0, 1, tiles), np.ones(tiles)
    assert abs((~staying(distinct, quantile_cutoff(distinct, share), 1)).sum() - share * tiles) < 1
    assert staying(tied, quantile_cutoff(tied, share), 1).all()


def test_tiles_that_overflow_stay_for_scoring_to_find():
    assert staying(np.array([0.9, np.nan, 0.1]), 0.5, 1).tolist() == [False, True, True]


@pytest.mark.parametrize("kind", KINDS)
def test_a_filtered_task_equals_a_store_of_the_kept_tiles_however_it_is_batched(kind):
    """One slide is too long to be read at once."""
    cohort, arrays = Cohort([3, 40, 17, 12_000, 200, 1]), random_filter(kind)
    stays = TileFilter(arrays, CPU)
    kept = [stays([bag]) for bag in cohort.standardised().split(cohort.lengths)]
    assert 0.05 < kept[3].mean() < 0.95 and kept[0].all()
    patients, everyone = [[4, 0], [3], [1, 5], [2]], np.arange(4)
    task = filtered(filtered(cohort.task(patients=patients), arrays), arrays)
    head = task.model(0)
    alone = np.concatenate([task.score(head, everyone[i : i + 1]).logits for i in everyone])
    whole = cohort.task(patients=patients).score(head, everyone).logits

    offsets = np.cumsum([0, *map(np.count_nonzero, kept)])
    tiles = cohort.store.tiles[np.concatenate(kept)]
    cohort.store = replace(cohort.store, tiles=tiles, offsets=offsets)
    copied = cohort.task(patients=patients)
    expected = copied.score(head, everyone).logits
    np.testing.assert_array_equal(task.score(head, everyone).logits, expected)
    np.testing.assert_allclose(alone, expected, atol=1e-5)
    assert not np.allclose(whole, expected, atol=1e-3)
    drawn = (own.sample(everyone, 20, np.random.default_rng(0)).tiles for own in (task, copied))
    assert torch.equal(*drawn)


def test_a_filtered_task_holds_only_an_index():
    cohort = Cohort([2000] * 20, width=64)
    task = filtered(cohort.task(), random_filter("quantile", width=64))
    tracemalloc.start()
    kept = task.numbers_per_patient(cohort.slides, None) / 64 * 20
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept == 16_000 and held < 6 * kept


def test_patients_weigh_alike_whatever_their_tiles_and_anew_in_each_round():
    cohort = Cohort([30, 3000] * 50)
    labels = np.arange(100) // 50

    def weights(seed):
        totals = np.zeros(100)
        for tiles in sampled_tiles(cohort.task(), cohort.slides, labels, np.array([1, 3]), seed):
            np.add.at(totals, tiles.patient.numpy(), tiles.weight.numpy())
        return totals

    np.testing.assert_allclose(weights(0), np.repeat([1, 3], 50), rtol=0.2)
    assert (weights(0) != weights(1)).all() and (weights(0) == weights(0)).all()
