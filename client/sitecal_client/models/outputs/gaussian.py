"""Weights that are independent Gaussians, as the variational output layers learn them."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

# Adam moves a parameter by about the learning rate at each step, which over a whole study comes to
# 0.1 or less. A log-variance has to move by whole units.
PACE = 30.0


class LogVariance(nn.Module):
    def __init__(self, first_variance: float, *shape: int) -> None:
        super().__init__()
        self.slowed = nn.Parameter(torch.full(shape, math.log(first_variance) / PACE))

    def forward(self) -> Tensor:
        return self.slowed * PACE


class GaussianWeights(nn.Module):
    """A matrix [classes, width] with the prior N(0, `prior`) on each weight.

    `information` is a first guess at the precision that the training patients add to a weight.
    """

    def __init__(self, mean: Tensor, *, prior: float, information: float) -> None:
        super().__init__()
        self._prior = prior
        self.mean = nn.Parameter(mean.detach().float())
        self.log_variance = LogVariance(1 / (1 / prior + information), *mean.shape)

    def variance(self) -> Tensor:
        variance: Tensor = self.log_variance().exp()
        return variance

    def spread(self, features: Tensor) -> Tensor:
        """The variance of `features @ weights.T`."""
        return functional.linear(features.square(), self.variance())

    def divergence(self) -> Tensor:
        """KL from the prior."""
        log_ratio: Tensor = self.log_variance() - math.log(self._prior)
        return (log_ratio.exp() + self.mean.square() / self._prior - 1 - log_ratio).sum() / 2


def deviation(variance: Tensor) -> Tensor:
    """A square root whose slope is finite at zero."""
    return (variance + 1e-12).sqrt()


def blur_of(variance: Tensor) -> Tensor:
    """Dividing logits by this approximates the mean of their softmax under Gaussian noise."""
    return (1 + math.pi / 8 * variance).sqrt()


def normalised(features: Tensor) -> Tensor:
    """Gives the features the scale that the priors assume, which training could otherwise evade."""
    return functional.layer_norm(features, features.shape[1:])
