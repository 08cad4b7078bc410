"""Variational Bayesian last layers, whose bounds on the likelihood need no sampling."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from sitecal_client.models.ops import Dense, Ops
from sitecal_client.models.outputs.gaussian import (
    GaussianWeights,
    LogVariance,
    blur_of,
    deviation,
    normalised,
)
from sitecal_client.models.outputs.noise import fixed_draws
from sitecal_client.models.outputs.output import Belief, Output
from sitecal_shared.settings.output import VbllSettings

WIDTH = 128
# In training only. Without it, the two added layers overfit a few hundred patients.
DROPOUT = 0.25


class _LastLayer(Output):
    """Two hidden layers, then Gaussian weights with a diagonal covariance."""

    weights: GaussianWeights
    noise: Tensor

    def __init__(
        self,
        settings: VbllSettings,
        features: int,
        classes: int,
        rng: np.random.Generator,
        patients: int,
    ) -> None:
        super().__init__()
        self.width = settings.output_width or WIDTH
        self._per_patient = settings.kl_weight / patients
        self._rate = DROPOUT if settings.output_dropout is None else settings.output_dropout
        self.first, self.second = (
            Dense(features, self.width, rng),
            Dense(self.width, self.width, rng),
        )
        self.register_buffer("noise", fixed_draws(settings.draws, classes))

    def embedded(self, features: Tensor, ops: Ops | None = None) -> Tensor:
        for layer in (self.first, self.second):
            features = functional.elu(layer(ops.dropped(features, self._rate) if ops else features))
        return normalised(features)

    def penalty(self, log_noise: Tensor, targets: Tensor) -> Tensor:
        """These rows' share of the weights' KL, and of a gamma prior on the noise's precision."""
        noise_prior = (log_noise + (-log_noise).exp()).sum() / 2
        return (self.weights.divergence() + noise_prior) * self._per_patient * targets.sum()

    def belief(self, mean: Tensor, variance: Tensor) -> Belief:
        return Belief.averaging(mean[:, None] + deviation(variance)[:, None] * self.noise)


class DiscriminativeOutput(_LastLayer):
    """Logits are linear in the features, with Gaussian weights and Gaussian noise."""

    def __init__(
        self,
        settings: VbllSettings,
        features: int,
        classes: int,
        rng: np.random.Generator,
        patients: int,
    ) -> None:
        super().__init__(settings, features, classes, rng, patients)
        first = Dense(self.width, classes, rng, bias=False).weight
        self.weights = GaussianWeights(first, prior=4 / self.width, information=patients / classes)
        self.log_noise = LogVariance(0.1, classes)

    def forward(self, features: Tensor) -> Tensor:
        blur = blur_of(self.log_noise().exp().mean())
        return functional.linear(self.embedded(features), self.weights.mean) / blur

    def predict(self, features: Tensor) -> Belief:
        inputs, blur = self.embedded(features), blur_of(self.log_noise().exp().mean())
        mean = functional.linear(inputs, self.weights.mean)
        return self.belief(mean / blur, self.weights.spread(inputs) / blur.square())

    def loss(self, features: Tensor, targets: Tensor, ops: Ops) -> Tensor:
        inputs, log_noise = self.embedded(features, ops), self.log_noise()
        mean = functional.linear(inputs, self.weights.mean)
        variance = self.weights.spread(inputs) + log_noise.exp()
        bound: Tensor = mean - (mean + variance / 2).logsumexp(1, keepdim=True)
        return self.penalty(log_noise, targets) - (bound * targets).sum()


class GenerativeOutput(_LastLayer):
    """Each class's features are Gaussian, about a mean that is itself Gaussian.

    Training weighs the classes equally, so their prior is even.
    """

    def __init__(
        self,
        settings: VbllSettings,
        features: int,
        classes: int,
        rng: np.random.Generator,
        patients: int,
    ) -> None:
        super().__init__(settings, features, classes, rng, patients)
        first = Dense(self.width, classes, rng, bias=False).weight
        self.weights = GaussianWeights(first, prior=1, information=patients / classes)
        self.log_noise = LogVariance(1, self.width)

    def forward(self, features: Tensor) -> Tensor:
        return self._log_densities(self.embedded(features), self._predictive_variance())

    def predict(self, features: Tensor) -> Belief:
        """A log-density is close to linear in its class's mean, and so is close to Gaussian."""
        inputs, variance = self.embedded(features), self._predictive_variance()
        spread = self._distances(inputs, self.weights.variance() / variance.square())
        return self.belief(self._log_densities(inputs, variance), spread.clamp(min=0))

    def loss(self, features: Tensor, targets: Tensor, ops: Ops) -> Tensor:
        inputs, log_noise = self.embedded(features, ops), self.log_noise()
        noise, doubt = log_noise.exp(), self.weights.variance()
        expected = self._log_densities(inputs, noise.expand_as(doubt)) - (doubt / noise).sum(1) / 2
        bound: Tensor = expected - self._log_densities(inputs, noise + doubt).logsumexp(
            1, keepdim=True
        )
        return self.penalty(log_noise, targets) - (bound * targets).sum()

    def _predictive_variance(self) -> Tensor:
        variance: Tensor = self.log_noise().exp() + self.weights.variance()
        return variance

    def _log_densities(self, inputs: Tensor, variance: Tensor) -> Tensor:
        return -(self._distances(inputs, 1 / variance) + variance.log().sum(1)) / 2

    def _distances(self, inputs: Tensor, scale: Tensor) -> Tensor:
        """Σ scale·(input - mean)² for each row and class, as two matrix products."""
        mean = self.weights.mean
        squares = functional.linear(inputs.square(), scale, (scale * mean.square()).sum(1))
        return squares - 2 * functional.linear(inputs, scale * mean)
