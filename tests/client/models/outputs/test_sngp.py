import math

import numpy as np
import pytest
import torch

from sitecal_client.models.weights import flat_weights, load_flat_weights
from sitecal_client.training.trainer import LocalTrainer
from sitecal_client.uncertainty.posterior import local_posterior, with_posterior
from sitecal_shared.settings.training import TrainingSettings
from tests.client.models.outputs.layers import FEATURES, layer, rows, with_variance
from tests.client.training.cohort import Cohort


def variance(output, features):
    return output.predict(features).distance.detach().double().square().numpy()


def exact_variance(kernel, training, new, noise):
    """Of a Gaussian process, from its kernel alone."""
    training, new = training.double().numpy(), new.double().numpy()
    across = kernel(new, training)
    solved = np.linalg.solve(kernel(training, training) + noise * np.eye(len(training)), across.T)
    return np.diag(kernel(new, new) - across @ solved)


@pytest.mark.parametrize(("patients", "ridge"), [(5, 1), (40, 1), (40, 0.1)])
def test_the_linear_kernels_variance_is_an_exact_gaussian_processs(patients, ridge):
    training, new = rows(patients), rows(30, seed=1)
    output = with_variance(layer("sngp", kernel="linear", ridge=ridge), training)
    exact = exact_variance(lambda a, b: a @ b.T, training, new, ridge)
    assert variance(output, new) == pytest.approx(exact, rel=1e-3)


def test_random_features_give_the_variance_of_an_exact_process_with_a_gaussian_kernel():
    def kernel(*sides):
        a, b = ((x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True) for x in sides)
        return np.exp(-np.square(a[:, None] - b).sum(2) / (2 * FEATURES))

    training = rows(25)
    new = torch.cat([training[:10], rows(20, seed=1)])
    output = with_variance(layer("sngp", random_features=4096), training)
    assert variance(output, new) == pytest.approx(
        exact_variance(kernel, training, new, 1), abs=0.03
    )

    # With the kernel that the features really have, nothing is approximate.
    basis = (output.basis(training), output.basis(new))
    own = exact_variance(lambda a, b: a @ b.T, *basis, 1)
    assert variance(output, new) == pytest.approx(own, abs=1e-5)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_the_variance_grows_away_from_the_training_data(kernel):
    home, away = rows(2, seed=3)
    output = with_variance(layer("sngp", kernel=kernel), home + 0.2 * rows(60))
    path = variance(output, home + torch.tensor([0, 0.3, 0.6, 1, 2])[:, None] * (away - home))
    assert (np.diff(path) > 0).all()
    assert path[-1] > 10 * path[0]


def test_mean_field_scaling_follows_its_formula_and_needs_a_precision_matrix():
    new, output = rows(8, seed=1), layer("sngp")
    plain = output(new)
    assert torch.equal(output.predict(new).logits, plain)
    assert output.predict(new).draws is None
    belief = with_variance(output, rows(10)).predict(new)
    spread = belief.distance[:, None].square()
    torch.testing.assert_close(belief.logits, plain / (1 + math.pi * spread / 8).sqrt())
    torch.testing.assert_close(belief.draws.mean(1), plain)
    torch.testing.assert_close(belief.draws.var(1, correction=0), spread.expand(8, 3))
    unscaled = with_variance(layer("sngp", mean_field=False), rows(10))
    assert torch.equal(unscaled.predict(new).logits, plain)


def test_a_patient_counts_once_in_the_precision_however_many_slides_they_have():
    cohort, found = Cohort([5, 6, 7]), []
    for patients in ([[0], [1]], [[0, 0, 0], [1]]):
        task = cohort.task(patients=[*patients, [2]], output="sngp")
        head = task.model(0)
        head = with_posterior(head, local_posterior(task, head, np.arange(2)))
        found.append(task.score(head, np.array([2])).draws)
    assert found[0] == pytest.approx(found[1], abs=1e-5)


def spectral_norms(head):
    layers = head.pooling.hidden_layers()
    return np.array([torch.linalg.matrix_norm(one.weight, 2).item() for one in layers])


def test_training_keeps_hidden_layers_within_the_bound():
    cohort, largest = Cohort([6] * 16), {}
    for output in ("softmax", "sngp"):
        task = cohort.task(output=output)
        trainer = LocalTrainer(task, cohort.slides, cohort.labels, np.ones(2), TrainingSettings())
        plan = {"steps": 40, "batch_size": 8, "learning_rate": 0.02, "seed": 0}
        trainer.run(flat_weights(task.model(1)), correction=None, optimiser=None, **plan)
        largest[output] = spectral_norms(trainer.model).max()
    assert largest["softmax"] > 3
    assert largest["sngp"] == pytest.approx(2, rel=0.05)


def test_only_a_layer_above_the_bound_is_rescaled():
    head = Cohort([1]).task(output="sngp").model(0)
    before = spectral_norms(head)
    head.pooling.gate.weight.detach().mul_(10)
    weights = flat_weights(head)
    for _ in range(50):
        head.constrain()
    assert spectral_norms(head) == pytest.approx([before[0], 2, before[2]], rel=0.01)
    load_flat_weights(head, np.zeros_like(weights))
    head.constrain()
    assert not flat_weights(head).any()
