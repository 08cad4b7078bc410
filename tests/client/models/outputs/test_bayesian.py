"""The variational layers' losses, against torch's distributions and sampled weights."""

import pytest
import torch
from torch.distributions import Normal, kl_divergence

from sitecal_client.models.ops import Ops
from sitecal_client.models.outputs.gaussian import normalised
from sitecal_client.training.stepper import cpu_noise
from tests.client.models.outputs.layers import FEATURES, layer, rows, targets_of, trained

LABELS = torch.arange(12) % 3
NEW, TARGETS = rows(12), targets_of(LABELS)


def loss_of(output):
    return output.loss(NEW, TARGETS, Ops(cpu_noise(0))).item()


def sampled(weights, count=4000):
    noise = torch.randn(count, *weights.mean.shape, generator=torch.Generator().manual_seed(0))
    return (weights.mean + weights.variance().sqrt() * noise).detach()


def test_the_divergence_is_the_kl_from_the_prior():
    weights = layer("variational").weights
    posterior = Normal(weights.mean, weights.variance().sqrt())
    expected = kl_divergence(posterior, Normal(0, (4 / FEATURES) ** 0.5)).sum()
    torch.testing.assert_close(weights.divergence(), expected)


@pytest.mark.parametrize("name", ["variational", "vbll", "vbll-generative"])
def test_the_kl_term_is_shared_among_the_federations_patients(name):
    def term(patients):
        pair = [layer(name, patients=patients, kl_weight=weight) for weight in (1, 0)]
        for output in pair:
            output.load_state_dict(layer(name).state_dict())
        return loss_of(pair[0]) - loss_of(pair[1])

    assert term(10) > 0
    assert term(10) == pytest.approx(10 * term(100), rel=1e-3)


def test_the_discriminative_loss_bounds_the_expected_cross_entropy():
    output = layer("vbll", patients=3000, kl_weight=0, output_dropout=0)
    logits = output.embedded(NEW) @ sampled(output.weights).mT
    noise = torch.randn(logits.shape, generator=torch.Generator().manual_seed(1))
    logits = logits + output.log_noise().exp().sqrt() * noise
    expected = -(logits.log_softmax(2).mean(0) * TARGETS).sum().item()
    assert expected < loss_of(output) < expected + 0.1


def test_the_generative_layer_applies_bayes_rule_and_spreads_as_sampled_means_do():
    output = layer("vbll-generative", patients=300, output_width=16)
    inputs, weights = output.embedded(NEW)[:, None], output.weights
    scale = (output.log_noise().exp() + weights.variance()).sqrt()
    expected = Normal(weights.mean, scale).log_prob(inputs).sum(2).softmax(1)
    torch.testing.assert_close(output(NEW).softmax(1), expected)
    drawn = Normal(sampled(weights)[:, None], scale).log_prob(inputs).sum(3)
    spread = output.predict(NEW).draws.std(1, correction=0)
    torch.testing.assert_close(spread, drawn.std(0), rtol=0.05, atol=0)


def test_variational_draws_spread_as_sampled_weights_do():
    output = layer("variational")
    blur = (1 + torch.pi / 8 * output.noise_variance(NEW)).sqrt()
    drawn = normalised(NEW) @ sampled(output.weights).mT / blur
    spread = output.predict(NEW).draws.std(1, correction=0)
    torch.testing.assert_close(spread, drawn.std(0), rtol=0.05, atol=0)


def test_each_term_of_the_joint_loss_has_its_own_weight():
    def loss(uncertainty, calibration):
        weights = {"uncertainty_weight": uncertainty, "calibration_weight": calibration}
        return loss_of(layer("variational", **weights))

    plain = loss(0, 0)
    uncertainty, calibration = loss(1, 0) - plain, loss(0, 1) - plain
    assert min(plain, uncertainty, calibration) > 0.1
    assert loss(2, 3) == pytest.approx(plain + 2 * uncertainty + 3 * calibration)


def test_the_noise_variance_is_larger_where_labels_are_noisy():
    features, labels, noisy = rows(600), torch.arange(600) % 2, torch.arange(600) >= 400
    features[:, :4] += 2.0 * labels[:, None] - 1
    features[:, 4:8] += 2.0 * noisy[:, None] - 1
    labels[noisy] = torch.arange(200) // 2 % 2
    output = trained(layer("variational", classes=2, patients=600), features, labels)
    variance = output.noise_variance(features)
    assert variance[noisy].mean() > 3 * variance[~noisy].mean()
