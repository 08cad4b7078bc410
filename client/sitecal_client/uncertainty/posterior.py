"""What a head learns about its own doubt after training."""

import copy
import math
from collections.abc import Iterator, Mapping

import numpy as np
import torch

from sitecal_client.models.ensemble import Outputs, Poolings
from sitecal_client.models.head import Head
from sitecal_client.models.outputs.noise import Stream, fixed_draws, fixed_normal
from sitecal_client.models.weights import flat_weights, load_flat_weights
from sitecal_client.training.task import Task
from sitecal_shared.arrays import Ints, Singles

# [rounds, weights]: how each of the last rounds' weights differed from their mean.
SWAG = "swag"


@torch.no_grad()
def local_posterior(task: Task, head: Head, training: Ints) -> dict[str, Singles]:
    """From a site's own training patients. It can tell who they were, so it never leaves."""
    if not head.output.fits_locally or not len(training):
        return {}
    features, patient = task.features(head, training)
    return head.output.posterior(features, torch.from_numpy(1 / np.bincount(patient)[patient]))


def with_posterior(head: Head, posterior: Mapping[str, Singles]) -> Head:
    """Make `head` the one that predicts. It can no longer be trained."""
    if SWAG in posterior:
        members = list(_swag_members(head, posterior[SWAG]))
        head.pooling = Poolings([member.pooling for member in members])
        head.output = Outputs([member.output for member in members])
    elif posterior:
        head.output.load_posterior(posterior)
    return head


def _swag_members(head: Head, deviations: Singles) -> Iterator[Head]:
    """Draws from N(mean, half the rounds' covariance + half its diagonal), in opposite pairs."""
    mean, draws = flat_weights(head), head.architecture[0].draws
    factor = deviations / np.float32(math.sqrt(2 * (len(deviations) - 1)))
    spread, pairs = np.linalg.norm(factor, axis=0), draws // 2
    for draw, mixture in enumerate(fixed_draws(draws, len(factor), Stream.SWAG_ROUNDS).numpy()):
        pair = fixed_normal(Stream.SWAG_WEIGHTS, len(mean), part=draw % pairs).numpy()
        sign = (1, -1, 0)[draw // pairs]
        # Frozen layers are shared.
        member = copy.deepcopy(head, {id(buffer): buffer for buffer in head.buffers()})
        load_flat_weights(member, mean + mixture @ factor + sign * spread * pair)
        yield member
