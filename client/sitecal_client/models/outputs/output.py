"""What every output layer offers. A row may be a pooled bag, a tile, a patch or a pixel."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from torch import Tensor, nn

from sitecal_client.models.ops import Ops
from sitecal_shared.arrays import Singles


@dataclass(frozen=True)
class Belief:
    # [rows, classes]. Their softmax, after temperature and bias, is the prediction.
    logits: Tensor
    # [rows, draws, classes]: logits under each fixed draw of the weights. None without doubt.
    draws: Tensor | None = None
    # [rows]: a Gaussian process's standard deviation, which grows away from the training data.
    distance: Tensor | None = None
    # Whether the prediction is instead the mean over the draws, each after temperature and bias.
    averaged: bool = False

    @classmethod
    def averaging(cls, draws: Tensor) -> Self:
        return cls(log_mean_softmax(draws), draws, averaged=True)


class Output(nn.Module, ABC):
    # Whether `posterior` needs the features of a site's training patients.
    fits_locally = False
    # The largest spectral norm that it allows the hidden layers before it.
    spectral_bound: float | None = None

    @abstractmethod
    def forward(self, features: Tensor) -> Tensor:
        """Logits [rows, classes] at the mean weights: cheap, differentiable and without noise."""

    def loss(self, features: Tensor, targets: Tensor, ops: Ops) -> Tensor:
        """`targets[i, y]` weighs row i's loss for class y. Over a step, they sum to about 1."""
        return cross_entropy(self(features), targets)

    def predict(self, features: Tensor) -> Belief:
        """A row's belief depends on that row alone."""
        return Belief(self(features))

    def posterior(self, features: Tensor, weights: Tensor) -> dict[str, Singles]:
        """What it learns after training, from training rows. A patient's `weights` sum to 1."""
        return {}

    def load_posterior(self, posterior: Mapping[str, Singles]) -> None:
        """Takes what `posterior` gave."""


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return -(logits.log_softmax(1) * targets).sum()


def log_mean_softmax(draws: Tensor) -> Tensor:
    """[rows, draws, classes] to the logarithm of each row's mean probabilities."""
    return draws.log_softmax(2).logsumexp(1) - math.log(draws.shape[1])
