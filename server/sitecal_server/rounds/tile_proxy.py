"""Fitting the tile classifier. Sites send gradients and take no steps, so none can drift."""

import math

import numpy as np

from sitecal_server.federation import Federation
from sitecal_shared.arrays import Floats, Singles
from sitecal_shared.elimination import CUTOFFS, proxy_layers
from sitecal_shared.protocol.elimination import Ambiguities, ProxyGradient
from sitecal_shared.seeds import derived_seed

# Adam's, for the gradient and its square. The first is low, since rounds are few.
DECAYS = np.array([[0.8], [0.99]])
# Over the square root of a layer's inputs.
LEARNING_RATE = 0.5


def first_weights(federation: Federation) -> Singles:
    """The last layer is zero, so a tile is ambiguous until shown otherwise."""
    rng = np.random.default_rng(derived_seed(federation.seed, "tile proxy"))
    *hidden, last = _layers(federation)
    drawn = [rng.standard_normal(shape).ravel() / (2 * math.sqrt(shape[0])) for shape in hidden]
    return np.concatenate([*drawn, np.zeros(last).ravel()], dtype=np.float32)


def next_weights(
    federation: Federation, weights: Singles, moments: Floats | None, number: int
) -> tuple[Singles, Floats]:
    """The weights and Adam's moments after round `number`."""
    gradient = federation.sum(ProxyGradient(round=number, parameters=weights))["gradient"]
    moments = (1 - DECAYS) * [gradient, gradient**2] + (0 if moments is None else DECAYS * moments)
    mean, square = moments / (1 - DECAYS**number)
    layers = _layers(federation)
    ends = np.cumsum([math.prod(shape) for shape in layers])[:-1]
    # One scale for a whole layer: with one for each weight, noise would step as far as signal.
    direction = [
        own / (np.sqrt(squares.mean() * shape[0]) + 1e-8)
        for own, squares, shape in zip(
            np.split(mean, ends), np.split(square, ends), layers, strict=True
        )
    ]
    phase = math.pi * (number - 1) / federation.study.elimination.fitting_rounds
    rate = LEARNING_RATE * (1 + math.cos(phase)) / 2
    return (weights - rate * np.concatenate(direction)).astype(np.float32), moments


def proxy_levels(federation: Federation, weights: Singles) -> tuple[float | None, ...]:
    """For each share, the level that drops at most that much. None drops nothing."""
    settings = federation.study.elimination
    if settings.rule == "quantile":
        return tuple(share or None for share in settings.shares)
    step = Ambiguities(round=settings.fitting_rounds + 1, parameters=weights)
    histogram = federation.sum(step)["histogram"]
    above = 1 - histogram.cumsum()[:-1] / histogram.sum()
    allowed = (CUTOFFS[above <= share] if share else CUTOFFS[:0] for share in settings.shares)
    return tuple(float(cutoffs[0]) if len(cutoffs) else None for cutoffs in allowed)


def _layers(federation: Federation) -> list[tuple[int, int]]:
    dimensions = federation.dimensions
    return proxy_layers(federation.study.elimination, dimensions.width, dimensions.classes)
