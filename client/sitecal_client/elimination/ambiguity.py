"""How ambiguous a tile is, from its vector alone."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from sitecal_shared.elimination import proxy_layers
from sitecal_shared.protocol.step import Dimensions


def layers_of(weights: Tensor, dimensions: Dimensions) -> list[Tensor]:
    shapes = proxy_layers(dimensions.study.elimination, dimensions.width, dimensions.classes)
    pieces = weights.split_with_sizes([math.prod(shape) for shape in shapes])
    return [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)]


def proxy_logits(vectors: Tensor, layers: Sequence[Tensor]) -> Tensor:
    *hidden, last = layers
    for layer in hidden:
        # Behind a ReLU, a unit's gradient could rest on one patient's tiles.
        vectors = torch.addmm(layer[-1], vectors, layer[:-1]).tanh()
    return torch.addmm(last[-1], vectors, last[:-1])


def proxy_entropy(vectors: Tensor, layers: Sequence[Tensor]) -> Tensor:
    """From 0 to 1. In float64, or the confident tiles would all tie at 0."""
    logs = proxy_logits(vectors, layers).double().log_softmax(1)
    return -(logs.exp() * logs).sum(1) / math.log(logs.shape[1])


def distances(vectors: Tensor, centres: Tensor) -> Tensor:
    """[tiles, clusters]: squared, less each tile's own squared length."""
    return torch.addmm(centres.square().sum(1), vectors, centres.T, alpha=-2)


def cluster_margin(vectors: Tensor, kept: Tensor, dropped: Tensor) -> Tensor:
    """Above 0 for a tile in a dropped cluster, and higher the deeper it lies there."""
    return distances(vectors, kept).amin(1) - distances(vectors, dropped).amin(1)
