"""Causal test-time adaptation: be confident, and be so whatever the style."""

import math

import numpy as np
import torch
from torch import Tensor

from sitecal_client.adaptation.adapter import Adapter
from sitecal_client.models.batch import Batch
from sitecal_client.models.head import Head
from sitecal_client.models.weights import tie_to_vector
from sitecal_client.training.adamw import AdamW
from sitecal_client.training.task import Task
from sitecal_shared.arrays import Floats, Ints, Singles
from sitecal_shared.settings.adaptation import AdaptationSettings
from sitecal_shared.style import StyleSpace

PATIENTS_PER_STEP = 16
TILES_PER_PATIENT = 64


def fit_adapter(
    task: Task,
    head: Head,
    patients: Ints,
    space: StyleSpace,
    settings: AdaptationSettings,
    *,
    temperature: float,
    bias: Floats,
    seed: int,
) -> dict[str, Singles]:
    """Minimise entropy + λ·KL(p ‖ p under interventions on style) + ρ‖θ‖². No label is used."""
    rng = np.random.default_rng(seed)
    adapter = Adapter.identity(space).to(task.device)
    head.eval().requires_grad_(False)
    adam = AdamW(tie_to_vector(adapter), weight_decay=0)

    def log_probabilities(batch: Batch, tiles: Tensor) -> Tensor:
        logits: Tensor = head(batch.with_tiles(adapter(tiles)))
        return (logits / temperature + logits.new_tensor(bias)).log_softmax(dim=1)

    for step in range(settings.steps):
        chosen = rng.choice(patients, min(len(patients), PATIENTS_PER_STEP), replace=False)
        batch = task.sample(chosen, TILES_PER_PATIENT, rng)
        seen = log_probabilities(batch, batch.tiles)
        swapped = torch.stack(
            [
                log_probabilities(batch, batch.tiles + shift[batch.bag])
                for shift in interventions(adapter, batch, space, rng)
            ]
        )
        averaged = swapped.logsumexp(dim=0) - math.log(len(swapped))
        entropy = -(seen.exp() * seen).sum(dim=1)
        divergence = (seen.exp() * (seen - averaged)).sum(dim=1)
        anchor = sum(parameter.square().sum() for parameter in adapter.parameters())
        loss = (entropy + settings.causal_weight * divergence).mean()
        gradients = torch.autograd.grad(
            loss + settings.anchor_weight * anchor, list(adapter.parameters())
        )
        # Steps see a few patients each, so the rate must fall for the adapter to settle.
        adam.load(adam.state(), settings.learning_rate * (1 - step / settings.steps))
        adam.step(torch.cat(gradients))
    return adapter.arrays()


def interventions(
    adapter: Adapter, batch: Batch, space: StyleSpace, rng: np.random.Generator
) -> Tensor:
    """Four shifts for each bag: two to another local patient's mean style, and two to a random
    site's, since swaps alone never vary the style that a whole site shares."""
    members = torch.nn.functional.one_hot(batch.bag.long(), batch.size).T.float()
    own = (members @ adapter.style(batch.tiles) / members.sum(dim=1, keepdim=True)).cpu().numpy()
    targets = np.stack(
        [
            *(rng.permutation(own) for _ in range(2)),
            *(rng.standard_normal(own.shape) * np.sqrt(space.variances) for _ in range(2)),
        ]
    )
    return torch.tensor(targets - own).to(adapter.directions) @ adapter.directions.T
