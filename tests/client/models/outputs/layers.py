"""Output layers on their own, and a plain way to train one."""

import numpy as np
import torch

from sitecal_client.models.ops import Ops
from sitecal_client.models.weights import tie_to_vector
from sitecal_client.training.adamw import AdamW
from sitecal_client.training.stepper import cpu_noise
from sitecal_shared.settings.model import ModelSettings
from sitecal_shared.settings.output import OUTPUTS

FEATURES = 16


def layer(name, *, classes=3, patients=100, features=FEATURES, **settings):
    given = ModelSettings(output=name, **settings)
    layer = OUTPUTS[name].load("sitecal_client.models.outputs")
    return layer(given, features, classes, np.random.default_rng(0), patients)


def rows(count, seed=0, features=FEATURES):
    return torch.randn(count, features, generator=torch.Generator().manual_seed(seed))


def targets_of(labels, classes=3):
    return torch.eye(classes)[labels] / len(labels)


@torch.no_grad()
def with_variance(output, training):
    output.load_posterior(output.posterior(training, torch.ones(len(training))))
    return output


def trained(output, features, labels, *, steps=120):
    adam, targets = AdamW(tie_to_vector(output), weight_decay=0), targets_of(labels, 2)
    for step in range(steps):
        loss = output.loss(features, targets, Ops(cpu_noise(step)))
        gradients = torch.autograd.grad(loss, list(output.parameters()))
        adam.load(adam.state(), 0.01 * (1 - step / steps))
        adam.step(torch.cat([gradient.flatten() for gradient in gradients]))
    return with_variance(output, features).requires_grad_(False)
