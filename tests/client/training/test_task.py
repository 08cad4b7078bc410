import numpy as np
import pytest
import torch

from sitecal_client.models.weights import flat_weights
from sitecal_client.training import bag_task
from sitecal_client.training.bag_task import QUICK_TILES
from sitecal_client.training.hardware import Arithmetic
from sitecal_shared.limits import MAX_BAG_TILES
from tests.client.models import reference
from tests.client.training.cohort import Cohort

on_every_device = pytest.mark.parametrize("device", reference.DEVICES)


def expected_logits(cohort, head, adapter=lambda tiles: tiles):
    weights = {name: value.double() for name, value in reference.weights_of(head).items()}
    tiles = adapter(cohort.standardised().double())
    return reference.logits(weights, tiles, cohort.lengths).detach().numpy()


@on_every_device
@pytest.mark.parametrize("name", reference.HEADS)
@pytest.mark.parametrize("most_tiles", [1, 7, 50, 10_000])
def test_t9_scores_of_any_bag_are_the_same_however_batched(monkeypatch, device, name, most_tiles):
    monkeypatch.setattr(bag_task, "tiles_at_once", lambda *_: most_tiles)
    cohort = Cohort([1, 3, 7, 100, 14, 2, 51] + [1] * 70)
    task = cohort.task(device, head=name)
    head = task.model(0).train()
    scored = task.score(head, cohort.slides, adapter=lambda tiles: 2 * tiles + 1)
    assert scored.logits.dtype == np.float64
    expected = expected_logits(cohort, head, lambda tiles: 2 * tiles + 1)
    np.testing.assert_allclose(scored.logits, expected, atol=2e-5)


@on_every_device
def test_every_slide_is_scored_and_names_its_patient(device):
    cohort = Cohort([5, 6, 7, 8, 9])
    task = cohort.task(device, patients=[[4, 0], [2], [1, 3]])
    head = task.model(0)
    scored = task.score(head, np.array([2, 0]))
    assert scored.patient.tolist() == [0, 0, 1, 1]
    expected = expected_logits(cohort, head)[[1, 3, 4, 0]]
    np.testing.assert_allclose(scored.logits, expected, atol=1e-5)


@on_every_device
@pytest.mark.parametrize("quick", [False, True])
def test_no_patients(device, quick):
    task, nobody = Cohort([5]).task(device), np.empty(0, dtype=np.int64)
    scored = task.score(task.model(0), nobody, quick=quick)
    assert (scored.logits.shape, scored.patient.shape) == ((0, 2), (0,))
    assert task.model(0)(task.sample(nobody, 4, np.random.default_rng(0))).shape == (0, 2)


@on_every_device
def test_quick_scores_repeat_and_come_from_evenly_spaced_tiles(device):
    cohort = Cohort([3 * QUICK_TILES, 10], width=512)
    task = cohort.task(device)
    head = task.model(0)
    first, second = (task.score(head, cohort.slides, quick=True).logits for _ in range(2))
    assert np.array_equal(first, second)
    tiles = cohort.standardised()
    sample = torch.cat([tiles[:-10:3], tiles[-10:]])
    expected = reference.logits(reference.weights_of(head), sample, [QUICK_TILES, 10])
    assert reference.relative_error(first, expected.detach()) < 0.02


def test_the_largest_bag_is_never_held_whole():
    cohort, held = Cohort([MAX_BAG_TILES], width=2), []
    task = cohort.task(hidden=8)
    head = task.model(0)
    scored = task.score(head, cohort.slides, adapter=lambda tiles: held.append(len(tiles)) or tiles)
    assert sum(held) == MAX_BAG_TILES
    assert max(held) <= 4096
    np.testing.assert_allclose(scored.logits, expected_logits(cohort, head), atol=1e-5)


@on_every_device
def test_a_sample_is_standardised_tiles_of_one_of_the_patients_slides(device):
    cohort = Cohort([3, 50, 20])
    task, seen = cohort.task(device, patients=[[0], [1, 2]]), set()
    slide_of_tile = cohort.slides.repeat(cohort.lengths)
    for seed in range(20):
        batch = task.sample(np.array([1, 0]), 8, np.random.default_rng(seed))
        assert (batch.tiles.dtype, batch.size) == (torch.float32, 2)
        assert batch.bag.tolist() == [0] * 8 + [1] * 3
        nearest = (batch.tiles.cpu()[:, None] - cohort.standardised()).abs().amax(2).min(1)
        assert nearest.values.max() < 1e-4
        seen.add(tuple(slide_of_tile[nearest.indices.numpy()]))
    assert seen == {(1,) * 8 + (0,) * 3, (2,) * 8 + (0,) * 3}


@reference.needs_gpu
def test_first_weights_are_the_same_on_every_device():
    cohort = Cohort([1])
    on_gpu = cohort.task(torch.device("cuda")).model(3)
    assert np.array_equal(flat_weights(on_gpu), flat_weights(cohort.task().model(3)))


def test_a_linear_probe_trains_on_each_slides_mean_of_the_tiles_that_are_kept():
    cohort, rng = Cohort([5, 60, 7]), np.random.default_rng(0)
    task, order = cohort.task(head="linear", patients=[[2], [0], [1]]), [2, 0, 1]
    bags = cohort.standardised().split(cohort.lengths)
    (batch,) = task.batches([cohort.slides], 4, rng, Arithmetic())
    expected = torch.stack([bags[slide].mean(0) for slide in order])
    torch.testing.assert_close(batch.tiles, expected, atol=2e-3, rtol=1e-3)

    first_two = task.keeping(lambda pieces: np.arange(sum(map(len, pieces))) < 2)
    (batch,) = first_two.batches([cohort.slides], None, rng, Arithmetic())
    torch.testing.assert_close(batch.tiles, torch.cat([bags[slide][:2] for slide in order]))
    (batch,) = task.tile_vectors(cohort.slides, 4, rng)
    assert len(batch.tiles) == 12
