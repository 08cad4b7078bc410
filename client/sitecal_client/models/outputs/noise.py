"""Noise that is fixed for ever, and noise for a training step."""

import math
from enum import IntEnum

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from sitecal_client.models.ops import Ops


class Stream(IntEnum):
    """Stored releases rest on these seeds."""

    FREQUENCIES = 1
    PHASES = 2
    DRAWS = 3
    MASKS = 4
    SWAG_ROUNDS = 5
    SWAG_WEIGHTS = 6


def fixed_uniform(stream: Stream, *shape: int, part: int = 0) -> Tensor:
    """In float64, on (0, 1). NumPy promises that raw bits never change, unlike its samplers."""
    bits = np.random.PCG64([int(stream), part]).random_raw(math.prod(shape))
    return torch.from_numpy(((bits >> 12) + 0.5) / 2.0**52).view(shape)


def fixed_normal(stream: Stream, *shape: int, part: int = 0) -> Tensor:
    return torch.from_numpy(ndtri(fixed_uniform(stream, *shape, part=part).numpy())).float()


def fixed_draws(draws: int, columns: int, stream: Stream = Stream.DRAWS) -> Tensor:
    """[draws, columns] of normal noise in opposite pairs, with its second moments made exact.

    Otherwise so few draws would favour one class, and doubt some pairs of classes more than others.
    """
    half = fixed_normal(stream, draws // 2, columns).double()
    if columns <= len(half):
        left, _, right = torch.linalg.svd(half, full_matrices=False)
        half = left @ right
    half = half / half.norm(dim=0) * math.sqrt(draws / 2)
    return torch.cat([half, -half, half.new_zeros(draws % 2, columns)]).float()


def step_normal(ops: Ops, like: Tensor, *shape: int) -> Tensor:
    """Normal noise at 256 quantiles, from the step's random bytes. Zero where it has none."""
    if ops.noise is None:
        return like.new_zeros(shape)
    return ((ops.noise(shape).to(like.dtype) - 127.5) / 128).erfinv() * math.sqrt(2)
