"""TransMIL's layer: Nyström self-attention, with a convolution of its values beside it."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sitecal_client.models.attention import attend
from sitecal_client.models.ops import Dense, Norm, uniform_weights

HEADS, LANDMARKS, ITERATIONS = 8, 256, 6
# The convolution reaches this many tokens each way.
REACH = 16


class NystromLayer(nn.Module):
    """Tokens are [B, N, H], the class token first. `real` [B, N] marks those that are no padding.

    Up to `LANDMARKS` tokens, each would be its own landmark, so attention is computed exactly.
    Only such short sequences may have padding.
    """

    def __init__(self, width: int, rng: np.random.Generator) -> None:
        super().__init__()
        inner = width // HEADS * HEADS
        self.norm = Norm(width)
        self.query = Dense(width, inner, rng, bias=False)
        self.key = Dense(width, inner, rng, bias=False)
        self.value = Dense(width, inner, rng, bias=False)
        self.out = Dense(inner, width, rng)
        self.kernel = uniform_weights((HEADS, 2 * REACH + 1), 2 * REACH + 1, rng)

    def forward(self, tokens: Tensor, real: Tensor | None) -> Tensor:
        """What the layer adds to each token."""
        normed, first = self._prepared(tokens, real)
        query, key, value = self.query(normed), self.key(normed), self.value(normed)
        marks = _landmarks(query) if normed.shape[1] > LANDMARKS else None
        mixed = _attend(query, marks, key, value, real) + _convolved(value, self.kernel)
        added: Tensor = self.out(mixed[:, first:])
        return added

    def for_class_token(self, tokens: Tensor, real: Tensor | None) -> Tensor:
        """[B, H]: the first row of `forward`, at a fraction of its cost."""
        normed, first = self._prepared(tokens, real)
        query, key, value = self.query(normed[:, first, None]), self.key(normed), self.value(normed)
        marks = self.query(_landmarks(normed)) if normed.shape[1] > LANDMARKS else None
        near = _by_head(value[:, first : first + REACH + 1])
        kernel = self.kernel[:, REACH : REACH + near.shape[2], None].to(near.dtype)
        mixed = _attend(query, marks, key, value, real)[:, 0] + (kernel * near).sum(2).flatten(1)
        added: Tensor = self.out(mixed)
        return added

    def class_attention(self, tokens: Tensor) -> Tensor:
        """[B, N]: the class token's attention, averaged over the heads."""
        normed, first = self._prepared(tokens, None)
        query, key = _by_head(self.query(normed[:, first, None])), self.key(normed)
        if normed.shape[1] <= LANDMARKS:
            return _weights(query, _by_head(key)).mean(1)[:, 0]
        marks, key_marks = _by_head(self.query(_landmarks(normed))), _by_head(_landmarks(key))
        spread = _inverse_times(_weights(marks, key_marks), _weights(marks, _by_head(key)))
        return (_weights(query, key_marks) @ spread).mean(1)[:, 0, first:]

    def _prepared(self, tokens: Tensor, real: Tensor | None) -> tuple[Tensor, int]:
        """Normalised, with zeros in front to fill the landmarks' stretches; and how many zeros."""
        normed: Tensor = self.norm(tokens)
        if tokens.shape[1] <= LANDMARKS:
            return (normed if real is None else normed * real[..., None]), 0
        zeros = -tokens.shape[1] % LANDMARKS
        return functional.pad(normed, (0, 0, zeros, 0)), zeros


def _attend(
    query: Tensor, marks: Tensor | None, key: Tensor, value: Tensor, real: Tensor | None
) -> Tensor:
    """Through the queries' landmarks `marks`, or exactly if there are none."""
    query, keys, value = _by_head(query), _by_head(key), _by_head(value)
    if marks is None:
        seen = None if real is None else real[:, None, None]
        mixed = functional.scaled_dot_product_attention(query, keys, value, seen)
    else:
        marks, key_marks = _by_head(marks), _by_head(_landmarks(key))
        summary = attend(marks, keys, value).float()
        solved = _inverse_times(_weights(marks.float(), key_marks.float()), summary)
        mixed = attend(query, key_marks, solved.to(query.dtype))
    return mixed.transpose(1, 2).flatten(2)


def _inverse_times(matrix: Tensor, right: Tensor) -> Tensor:
    """The published iteration's pseudo-inverse of `matrix` [B, heads, M, M], times `right`.

    With R = I - Z A, a step takes Z to (I + R + R² + R³/4) Z, and R to (3R³ + R⁴)/4. Following R
    and Z `right` needs two square products a step, where following Z needs four.
    """
    # One scale for each bag, not for the batch. A softmax's rows all sum to 1.
    start = (matrix.mT / matrix.sum(2).amax((1, 2))[:, None, None, None]).flatten(0, 1)
    identity = torch.eye(matrix.shape[-1], device=matrix.device)
    residual = torch.baddbmm(identity, start, matrix.flatten(0, 1), alpha=-1)
    solved = start @ right.flatten(0, 1)
    for step in range(ITERATIONS):
        if step:
            square = residual @ residual
            residual = square @ torch.lerp(residual, square, 1 / 4)
        series = torch.baddbmm(solved, residual, solved, alpha=1 / 4)
        solved = torch.baddbmm(solved, residual, torch.baddbmm(solved, residual, series))
    return solved.view_as(right)


def _convolved(value: Tensor, kernel: Tensor) -> Tensor:
    """Along the tokens, with one kernel for all of a head's channels."""
    width = value.shape[2]
    weight = kernel[:, None].expand(-1, width // HEADS, -1).reshape(width, 1, -1, 1)
    image = value[:, :, None].permute(0, 3, 1, 2)
    convolved = functional.conv2d(image, weight.to(value.dtype), padding=(REACH, 0), groups=width)
    return convolved[..., 0].mT


def _weights(query: Tensor, key: Tensor) -> Tensor:
    return (query / math.sqrt(query.shape[-1]) @ key.mT).softmax(-1)


def _landmarks(tokens: Tensor) -> Tensor:
    return torch.unflatten(tokens, 1, (LANDMARKS, -1)).mean(2)


def _by_head(tokens: Tensor) -> Tensor:
    return torch.unflatten(tokens, 2, (HEADS, -1)).transpose(1, 2)
