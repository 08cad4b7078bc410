"""UAD-FM's output: Gaussian weights, and a noise variance that depends on the input."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from sitecal_client.models.ops import Dense, Ops
from sitecal_client.models.outputs.gaussian import GaussianWeights, blur_of, deviation, normalised
from sitecal_client.models.outputs.noise import fixed_draws, step_normal
from sitecal_client.models.outputs.output import Belief, Output, log_mean_softmax
from sitecal_shared.settings.output import VariationalSettings

TRAINING_DRAWS = 8
# The mean of p(1 - p) over training patients, roughly.
CURVATURE = 0.1


class VariationalOutput(Output):
    noise: Tensor

    def __init__(
        self,
        settings: VariationalSettings,
        features: int,
        classes: int,
        rng: np.random.Generator,
        patients: int,
    ) -> None:
        super().__init__()
        self.settings, self._patients = settings, patients
        first = Dense(features, classes, rng)
        self.weights = GaussianWeights(
            first.weight, prior=4 / features, information=CURVATURE * patients
        )
        self.bias = first.bias
        self.noise_level = Dense(features, 1, rng)
        self.register_buffer("noise", fixed_draws(settings.draws, classes))

    def noise_variance(self, features: Tensor) -> Tensor:
        """σ²(x), [rows, 1]: of the noise on each logit."""
        return functional.softplus(self.noise_level(normalised(features)))

    def forward(self, features: Tensor) -> Tensor:
        return self._moments(features)[0] / blur_of(self.noise_variance(features))

    def predict(self, features: Tensor) -> Belief:
        mean, spread = self._moments(features)
        draws = mean[:, None] + spread[:, None] * self.noise
        return Belief.averaging(draws / blur_of(self.noise_variance(features))[:, None])

    def loss(self, features: Tensor, targets: Tensor, ops: Ops) -> Tensor:
        settings, weight = self.settings, targets.sum()
        mean, spread = self._moments(features)
        on_weights, on_logits = step_normal(ops, mean, 2, len(mean), TRAINING_DRAWS, mean.shape[1])
        drawn = mean[:, None] + spread[:, None] * on_weights
        classification: Tensor = -(drawn.log_softmax(2).mean(1) * targets).sum()

        noisy = log_mean_softmax(
            drawn + deviation(self.noise_variance(features))[:, None] * on_logits
        )
        divergence = settings.kl_weight * weight * self.weights.divergence() / self._patients
        uncertainty: Tensor = divergence - (noisy * targets).sum()

        # The squared gap between confidence and being right. It needs no bins, so it adds up over
        # the few patients that a site brings to a step.
        confidence, chosen = noisy.exp().max(1, keepdim=True)
        right = targets.gather(1, chosen)
        wrong = targets.sum(1, keepdim=True) - right
        calibration: Tensor = (
            right * (1 - confidence).square() + wrong * confidence.square()
        ).sum()
        return (
            classification
            + settings.uncertainty_weight * uncertainty
            + settings.calibration_weight * calibration
        )

    def _moments(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and standard deviation of each logit over the weights."""
        inputs = normalised(features)
        mean = functional.linear(inputs, self.weights.mean, self.bias)
        return mean, deviation(self.weights.spread(inputs))
