"""Poolings whose tiles attend to each other, and which so take each bag as one sequence."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import groupby

import torch
from torch import Tensor

from sitecal_client.models.batch import Batch, Grouping, Origin
from sitecal_client.models.pooling import Pooling

# From a group's first tiles [B], lengths [B] and padded size, to its vectors [B, features].
GroupEncoder = Callable[[Tensor, Tensor, int], Tensor]


class SequencePooling(Pooling):
    """Bags of like length are padded to one size and masked, and go through together."""

    @abstractmethod
    def kind(self, length: int) -> int:
        """Bags of one kind share a group. It never falls as the length rises."""

    @abstractmethod
    def padded_size(self, longest: int) -> int: ...

    def grouping(self, batch: Batch) -> Grouping:
        lengths = sorted(_extents(batch)[1].tolist())
        groups = (list(group) for _, group in groupby(lengths, self.kind))
        return tuple((len(group), self.padded_size(group[-1])) for group in groups)

    def by_group(self, batch: Batch, encode: GroupEncoder) -> Tensor:
        grouping = self.grouping(batch) if batch.grouping is None else batch.grouping
        firsts, lengths = _extents(batch)
        if not grouping:
            return torch.zeros((0, self.features), device=batch.tiles.device)
        if len(grouping) == 1:
            return encode(firsts, lengths, grouping[0][1]).float()
        order = lengths.argsort(stable=True)
        groups = zip(order.split([count for count, _ in grouping]), grouping, strict=True)
        pooled = [encode(firsts[bags], lengths[bags], size) for bags, (_, size) in groups]
        return torch.cat(pooled).index_select(0, order.argsort()).float()

    def pool_pieces(self, pieces: Iterable[Batch]) -> Tensor:
        """Joined again. `MAX_SEQUENCE_TILES` bounds the memory that this takes."""
        pooled: Tensor = self(_joined(list(pieces)))
        return pooled


def rows_of(matrix: Tensor, numbers: Tensor) -> Tensor:
    """`matrix[numbers]`, with a faster backward pass."""
    return matrix.index_select(0, numbers.flatten()).view(*numbers.shape, -1)


def _extents(batch: Batch) -> tuple[Tensor, Tensor]:
    """Each bag's first tile and length."""
    edges = torch.searchsorted(batch.bag, torch.arange(batch.size + 1, device=batch.bag.device))
    return edges[:-1], edges.diff()


def _joined(pieces: list[Batch]) -> Batch:
    origins = [piece.origin for piece in pieces if piece.origin]
    places = [origin.places for origin in origins]
    return replace(
        pieces[0],
        tiles=torch.cat([piece.tiles for piece in pieces]),
        bag=torch.cat([piece.bag for piece in pieces]),
        origin=Origin(torch.cat(places), origins[0].mean, origins[0].scale) if origins else None,
    )
