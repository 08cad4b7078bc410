from dataclasses import replace

import numpy as np
import pytest
import torch

from sitecal_client.adaptation.interventions import Styles, TrainingInterventions
from sitecal_client.adaptation.variance import intervention_variances
from sitecal_client.models.batch import Batch
from sitecal_client.models.head import build_head
from sitecal_client.models.ops import Ops
from sitecal_client.release.scoring import pipeline_task
from sitecal_client.training.stepper import cpu_noise, gradient_and_loss
from sitecal_shared.settings.adaptation import AdaptationSettings
from sitecal_shared.settings.model import ModelSettings
from sitecal_shared.style import StyleSpace
from tests.client.adaptation.world import World, accuracy

CPU = torch.device("cpu")
# Dimension 0 holds the class and dimension 1 the style.
SPACE = StyleSpace(
    classes=np.arange(2),
    class_means=np.array([[-1.0, 0], [1, 0]]),
    axes=np.array([[1.0], [0]]),
    spread=np.array([2.0]),
    directions=np.array([[0.0], [1]]),
    variances=np.array([4.0]),
)


def bags(count, padding=0):
    bag = torch.cat([torch.arange(count).repeat_interleave(3), torch.full((padding,), count)])
    tiles = np.random.default_rng(0).normal(9, 1, (len(bag), 2))
    return Batch(torch.tensor(tiles, dtype=torch.float32), bag, count, Ops(cpu_noise(0)))


def mean_styles(batch):
    return batch.tiles[:, 1].view(-1, 3).mean(dim=1).numpy()


def test_interventions_move_style_alone_to_a_neighbours_or_a_random_sites():
    batch = bags(400)
    moved = Styles(SPACE, CPU).intervened(batch, np.random.default_rng(0))
    assert all(torch.equal(one.tiles[:, 0], batch.tiles[:, 0]) for one in moved)
    for swapped in map(mean_styles, moved[:2]):
        assert np.sort(swapped) == pytest.approx(np.sort(mean_styles(batch)), abs=1e-5)
        assert swapped != pytest.approx(mean_styles(batch))
    drawn = np.r_[mean_styles(moved[2]), mean_styles(moved[3])]
    assert (drawn.mean(), drawn.std()) == pytest.approx((0, 2), abs=0.2)


@pytest.mark.parametrize("model", [{}, {"head": "clam"}, {"output": "sngp"}, {"members": 2}])
def test_a_training_pass_reads_no_value_on_the_host(model):
    """A CUDA graph needs that. Tensors on the meta device have no values to read."""
    meta, batch = torch.device("meta"), bags(4, padding=5)
    head = build_head(ModelSettings(**model), width=2, classes=2, seed=0).to(meta)
    noise = Ops(lambda shape: torch.empty(shape, dtype=torch.uint8, device=meta))
    blind = Batch(batch.tiles.to(meta), batch.bag.to(meta), batch.size, noise)
    interventions = TrainingInterventions.of(SPACE, AdaptationSettings(), meta)
    result = gradient_and_loss(head, blind, torch.empty((4, 2), device=meta), interventions)
    assert result.shape == (sum(part.numel() for part in head.parameters()) + 1,)


def test_padding_counts_for_nothing():
    settings = ModelSettings(dropout=0, input_dropout=0)
    head, targets = build_head(settings, width=2, classes=2, seed=0), torch.eye(2).repeat(2, 1)
    interventions = TrainingInterventions.of(SPACE, AdaptationSettings(), CPU)
    plain, padded = (gradient_and_loss(head, bags(4, n), targets, interventions) for n in (0, 5))
    assert torch.allclose(plain, padded, atol=1e-4)


def test_without_styles_there_is_nothing_to_intervene_on():
    alike = replace(SPACE, directions=np.zeros((2, 0)), variances=np.zeros(0))
    assert TrainingInterventions.of(alike, AdaptationSettings(), CPU) is None


def test_training_makes_predictions_steady_at_no_cost_in_accuracy(world, tmp_path):
    off = {
        "adaptation.method": "causal",
        "adaptation.interventions": False,
        "adaptation.consistency_weight": 0,
    }
    plain = World.trained(tmp_path, **off).source
    patients = world.patients((1000, 1000), 0)
    before, after = (
        intervention_variances(one, pipeline_task(one, patients), np.arange(500), seed=0).mean()
        for one in (plain, world.source)
    )
    assert after < before / 4
    # The difference has a spread of 0.006 over seeds, and a GPU draws other dropout.
    assert accuracy(world.source, patients) > accuracy(plain, patients) - 0.015
