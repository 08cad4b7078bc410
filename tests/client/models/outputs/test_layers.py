"""What every output layer promises."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sitecal_client.models.batch import Batch
from sitecal_client.models.head import build_head
from sitecal_client.models.ops import Ops
from sitecal_client.models.outputs.noise import Stream, fixed_draws, fixed_uniform, step_normal
from sitecal_client.models.weights import flat_weights, load_flat_weights
from sitecal_client.training.stepper import cpu_noise, gradient_and_loss
from sitecal_client.uncertainty.decomposition import each_row
from sitecal_shared.settings.model import ModelSettings
from sitecal_shared.settings.output import OUTPUTS
from tests.client.models.outputs.layers import (
    FEATURES,
    layer,
    rows,
    targets_of,
    trained,
    with_variance,
)

every_output = pytest.mark.parametrize("name", OUTPUTS)
SMALL = {"random_features": 256, "output_width": 16}


@every_output
@settings(max_examples=10)
@given(chosen=st.lists(st.integers(0, 11), max_size=20))
def test_a_rows_belief_depends_on_no_other_row(name, chosen):
    output = with_variance(layer(name, **SMALL), rows(20, seed=1))
    whole, some = output.predict(rows(12)), output.predict(rows(12)[chosen])
    for part in ("logits", "draws", "distance"):
        expected = getattr(whole, part)
        torch.testing.assert_close(
            vars(some)[part], expected if expected is None else expected[chosen]
        )


@every_output
def test_a_head_is_its_flat_weights_whatever_seed_and_federation_built_it(name):
    model = ModelSettings(output=name, members=2, **SMALL)
    first = build_head(model, width=FEATURES, classes=3, seed=5, patients=900)
    second = build_head(model, width=FEATURES, classes=3, seed=0)
    load_flat_weights(second, flat_weights(first))
    batch = Batch(rows(6), torch.tensor([0, 0, 1, 1, 1, 2]), 3)
    one, other = (head.output.predict(head.pooling(batch)) for head in (first, second))
    assert torch.equal(one.logits, other.logits)
    assert torch.equal(one.draws, other.draws)


@every_output
def test_a_step_in_two_batches_has_the_loss_of_one(name):
    output, features, targets = layer(name), rows(10), targets_of(torch.arange(10) % 3)
    parts = (output.loss(features[own], targets[own], Ops()) for own in (slice(3), slice(3, 10)))
    torch.testing.assert_close(sum(parts), output.loss(features, targets, Ops()))


@every_output
def test_a_step_reads_no_value_on_the_host(name):
    """A CUDA graph needs that. Tensors on the meta device have no values to read."""
    model = ModelSettings(output=name, members=2, **SMALL)
    head = build_head(model, width=FEATURES, classes=3, seed=0).to("meta")
    batch = Batch(rows(6).to("meta"), torch.zeros(6, dtype=torch.int64, device="meta"), 2)
    ops = Ops(lambda shape: torch.empty(shape, dtype=torch.uint8, device="meta"))
    found = gradient_and_loss(head, replace(batch, ops=ops), torch.empty(2, 3, device="meta"))
    head.constrain()
    assert len(found) == 1 + sum(parameter.numel() for parameter in head.parameters())


def test_the_fixed_noise_that_stored_releases_rest_on_has_not_changed():
    assert fixed_uniform(Stream.FREQUENCIES, 2).tolist() == pytest.approx(
        [0.5118216247003, 0.9504636963259], abs=1e-12
    )
    assert fixed_draws(32, 2)[0].tolist() == pytest.approx([-1.3658161, -1.0239484], abs=1e-6)


@pytest.mark.parametrize("draws", [7, 32])
def test_fixed_draws_have_the_moments_of_independent_normals(draws):
    noise = fixed_draws(draws, 3)
    torch.testing.assert_close(noise.mean(0), torch.zeros(3))
    torch.testing.assert_close(noise.T @ noise / draws, torch.eye(3))


def test_a_steps_noise_is_standard_normal():
    noise = step_normal(Ops(cpu_noise(0)), torch.zeros(()), 100_000)
    assert (noise.mean(), noise.std()) == pytest.approx((0, 1), abs=0.01)
    assert (noise > 1.96).float().mean() == pytest.approx(0.025, abs=0.003)


def synthetic(count, flipped, seed):
    """Two classes that barely overlap, with a share of the labels flipped."""
    labels = torch.arange(count) % 2
    features = rows(count, seed)
    features[:, :4] += 2.0 * labels[:, None] - 1
    flips = torch.from_numpy(np.random.default_rng(seed).random(count) < flipped)
    return features, labels ^ flips


def mean_uncertainty(name, patients, flipped):
    output = layer(name, classes=2, patients=patients, **SMALL)
    output = trained(output, *synthetic(patients, flipped, seed=1))
    found = each_row(output.predict(synthetic(300, 0, seed=2)[0]), 1, np.zeros(2))
    return found.epistemic.mean(), found.aleatoric.mean()


@pytest.mark.parametrize("name", sorted(set(OUTPUTS) - {"softmax"}))
def test_epistemic_falls_with_more_patients_and_aleatoric_rises_with_label_noise(name):
    few, many = mean_uncertainty(name, 40, 0.1), mean_uncertainty(name, 800, 0.1)
    noisy = mean_uncertainty(name, 800, 0.3)
    # Dropout's rate is fixed, so more patients do not narrow it.
    assert many[0] < few[0] / 1.5 or name == "mc-dropout"
    assert noisy[1] > many[1] + 0.1
