"""SNGP's output: a Gaussian process, as a linear model of fixed features."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sitecal_client.models.ops import Dense
from sitecal_client.models.outputs.gaussian import blur_of, normalised
from sitecal_client.models.outputs.noise import Stream, fixed_draws, fixed_normal, fixed_uniform
from sitecal_client.models.outputs.output import Belief, Output
from sitecal_shared.arrays import Singles
from sitecal_shared.settings.output import SngpSettings


class GaussianProcessOutput(Output):
    fits_locally = True
    frequencies: Tensor
    phases: Tensor
    noise: Tensor
    explained: Tensor | None

    def __init__(
        self,
        settings: SngpSettings,
        features: int,
        classes: int,
        rng: np.random.Generator,
        patients: int,
    ) -> None:
        super().__init__()
        self.settings, self.spectral_bound = settings, settings.spectral_bound
        width, self._gain = features, 1.0
        if settings.kernel == "rbf":
            width = settings.random_features
            length = settings.length_scale * math.sqrt(features)
            frequencies = fixed_normal(Stream.FREQUENCIES, width, features) / length
            self.register_buffer("frequencies", frequencies)
            self.register_buffer("phases", math.tau * fixed_uniform(Stream.PHASES, width).float())
            # The basis has length 1. With this it learns as fast as a layer on the features would.
            self._gain = math.sqrt(features)
        self.mean = Dense(width, classes, rng)
        self.register_buffer("noise", fixed_draws(settings.draws, classes))
        self.register_buffer("explained", None)

    def basis(self, features: Tensor) -> Tensor:
        """Rows whose dot products are the kernel."""
        if self.settings.kernel == "linear":
            return features
        waves = functional.linear(normalised(features), self.frequencies, self.phases).cos()
        return waves * math.sqrt(2 / len(self.phases))

    def forward(self, features: Tensor) -> Tensor:
        return self._logits(self.basis(features))

    def predict(self, features: Tensor) -> Belief:
        basis = self.basis(features)
        logits = self._logits(basis)
        if self.explained is None:
            return Belief(logits)
        prior, known = basis.square().sum(1), (basis @ self.explained.T).square().sum(1)
        variance = (prior - known).clamp(min=0)[:, None]
        deviation = variance.sqrt()
        draws = logits[:, None] + deviation[:, None] * self.noise
        if self.settings.mean_field:
            logits = logits / blur_of(variance)
        return Belief(logits, draws, deviation[:, 0])

    def posterior(self, features: Tensor, weights: Tensor) -> dict[str, Singles]:
        """E such that τ(ΦᵀΦ + τI)⁻¹ = I - EᵀE. It has no more rows than Φ, so is quick to apply."""
        basis = self.basis(features).cpu().double() * weights.sqrt()[:, None]
        _, values, directions = torch.linalg.svd(basis, full_matrices=False)
        shares = values / (values.square() + self.settings.ridge).sqrt()
        return {"explained": (shares[:, None] * directions).float().numpy()}

    def load_posterior(self, posterior: Mapping[str, Singles]) -> None:
        self.explained = torch.tensor(posterior["explained"], device=self.noise.device)

    def _logits(self, basis: Tensor) -> Tensor:
        return functional.linear(basis, self.mean.weight * self._gain, self.mean.bias)
