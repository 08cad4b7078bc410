"""TransMIL: two attention layers around a convolution, over a bag folded into a square."""

import math
from collections.abc import Iterable
from functools import reduce

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sitecal_client.models import nystrom
from sitecal_client.models.batch import Batch
from sitecal_client.models.ops import Dense, Norm, Ops, uniform_weights
from sitecal_client.models.pooling import hidden_width
from sitecal_client.models.sequences import SequencePooling, rows_of
from sitecal_shared.settings.heads import TransMilSettings

KERNELS = (7, 5, 3)
# At once. A GPU's attention kernels limit how many sequences they take.
_BAGS_OF_ONE = 2**13


class TransMil(SequencePooling):
    def __init__(
        self, settings: TransMilSettings, width: int, classes: int, rng: np.random.Generator
    ) -> None:
        super().__init__()
        self.dropout = settings.transformer_dropout
        self.features = hidden_width(settings, width)
        self.class_token = nn.Parameter(torch.tensor(rng.normal(size=self.features)).float())
        self.project = Dense(width, self.features, rng)
        self.first = nystrom.NystromLayer(self.features, rng)
        self.positions = PositionEncoding(self.features, rng)
        self.second = nystrom.NystromLayer(self.features, rng)
        self.norm = Norm(self.features)

    def kind(self, length: int) -> int:
        """Landmarks depend on the square's size, so only exact attention can mix sizes."""
        side = self.padded_size(length)
        return side if side**2 >= nystrom.LANDMARKS else 0

    def padded_size(self, longest: int) -> int:
        """The side of the square."""
        return math.isqrt(longest - 1) + 1

    def forward(self, batch: Batch) -> Tensor:
        ops = batch.ops
        hidden = ops.hidden(batch.tiles, self.project, before=0, after=0)

        def encode(firsts: Tensor, lengths: Tensor, side: int) -> Tensor:
            tokens, real = self._before_second(hidden, firsts, lengths, side, ops)
            added = ops.dropped(self.second.for_class_token(tokens, real), self.dropout)
            pooled: Tensor = self.norm(tokens[:, 0].float() + added)
            return pooled

        return self.by_group(batch, encode)

    def tile_features(self, tiles: Tensor) -> Tensor:
        return torch.cat([self(_each_alone(part)) for part in tiles.split(_BAGS_OF_ONE)])

    def attention(self, pieces: Iterable[Tensor]) -> Tensor:
        """The class token's, in the second layer. A repeated tile has the mean of its two."""
        ops = Ops()
        hidden = torch.cat([ops.hidden(piece, self.project, before=0, after=0) for piece in pieces])
        count = len(hidden)
        firsts, lengths = torch.tensor([[0], [count]], device=hidden.device)
        tokens, _ = self._before_second(hidden, firsts, lengths, self.padded_size(count), ops)
        # Nyström's approximation can go below zero.
        weights = self.second.class_attention(tokens)[0, 1:].clamp(min=torch.finfo().tiny)
        shares, repeats = weights[:count], weights[count:]
        shares = torch.cat([(shares[: len(repeats)] + repeats) / 2, shares[len(repeats) :]])
        return shares / shares.sum()

    def _before_second(
        self, hidden: Tensor, firsts: Tensor, lengths: Tensor, side: int, ops: Ops
    ) -> tuple[Tensor, Tensor | None]:
        """Tokens [B, 1 + side², H] and, if the squares can differ in size, which are real."""
        cells = torch.arange(side**2 + 1, device=hidden.device)
        sides = real = None
        if len(lengths) > 1 and side**2 < nystrom.LANDMARKS:
            sides = (lengths - 0.5).sqrt().long()[:, None] + 1
            real = cells <= sides**2
        # The leading tiles come again to fill the square.
        tiles = rows_of(hidden, firsts[:, None] + cells[:-1] % lengths[:, None])
        lead = self.class_token.to(hidden.dtype).expand(len(tiles), 1, -1)
        tokens = torch.cat([lead, tiles], 1)
        tokens = tokens + ops.dropped(self.first(tokens, real), self.dropout)
        lead, tiles = tokens.split([1, side**2], 1)
        return torch.cat([lead, self.positions(tiles, side, sides)], 1), real


class PositionEncoding(nn.Module):
    """The sum of a square of tokens and three depthwise convolutions of it, as one convolution."""

    def __init__(self, width: int, rng: np.random.Generator) -> None:
        super().__init__()
        self.kernels = nn.ParameterList(
            uniform_weights((width, 1, size, size), size**2, rng) for size in KERNELS
        )
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, tiles: Tensor, side: int, sides: Tensor | None) -> Tensor:
        """`tiles` is [B, side², H]. With `sides` [B, 1], each bag has its own, smaller square."""
        if sides is None:
            return self._encoded(tiles, side)
        cells = torch.arange(side**2, device=tiles.device)
        starts = torch.arange(len(tiles), device=tiles.device)[:, None] * side**2
        row, column = cells // side, cells % side
        inside = (row < sides) & (column < sides)
        laid = rows_of(tiles.flatten(0, 1), starts + row * sides + column) * inside[..., None]
        back = (cells // sides * side + cells % sides).clamp(max=side**2 - 1)
        return rows_of(self._encoded(laid, side).flatten(0, 1), starts + back)

    def _encoded(self, tiles: Tensor, side: int) -> Tensor:
        widest, *others = self.kernels
        reach = KERNELS[0] // 2
        for kernel in others:
            widest = widest + functional.pad(kernel, [reach - kernel.shape[-1] // 2] * 4)
        image = tiles.unflatten(1, (side, side)).permute(0, 3, 1, 2)
        weight, bias = widest.to(tiles.dtype), self.bias.to(tiles.dtype)
        if image.is_cpu and torch.is_grad_enabled():
            convolved = _in_strips(image, weight) + bias[:, None, None]
        else:
            convolved = functional.conv2d(image, weight, bias, padding=reach, groups=len(bias))
        return tiles + convolved.flatten(2).mT


def _each_alone(tiles: Tensor) -> Batch:
    count = len(tiles)
    grouping = ((count, 1),) if count else ()
    return Batch(tiles, torch.arange(count, device=tiles.device), count, grouping=grouping)


def _in_strips(image: Tensor, weight: Tensor) -> Tensor:
    """A CPU has a fast gradient only for depthwise kernels of three columns at most."""
    reach, side = weight.shape[-1] // 2, image.shape[-1]
    padded = functional.pad(image, (reach, reach))
    parts = (
        functional.conv2d(
            padded.narrow(3, 3 * number, side + strip.shape[-1] - 1),
            strip,
            padding=(reach, 0),
            groups=len(weight),
        )
        for number, strip in enumerate(weight.split(3, 3))
    )
    return reduce(torch.add, parts)
