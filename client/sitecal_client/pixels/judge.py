"""Tiles' latent vectors under one fixed model, by which their ambiguity is judged."""

from collections.abc import Callable, Hashable, Iterable

import torch
from torch import Tensor
from torch.nn import functional

from sitecal_client.models.batch import Batch
from sitecal_client.models.head import Head

# Clustering reads the same tiles in every round.
_REMEMBERED_BYTES = 2**30


class Judge:
    def __init__(self, head: Head) -> None:
        self._head, self._room = head, _REMEMBERED_BYTES
        self._known: dict[Hashable, Tensor] = {}

    @torch.no_grad()
    def vectors(self, key: Hashable, pieces: Callable[[], Iterable[Batch]]) -> Tensor:
        """Each with mean 0 and variance 1, as no standardiser is known for them."""
        if key in self._known:
            return self._known[key]
        latent = self._head.pooling.pool_pieces(
            piece.with_tiles(piece.tiles.float()) for piece in pieces()
        )
        vectors = functional.layer_norm(latent, latent.shape[1:])
        if vectors.nbytes <= self._room:
            self._known[key], self._room = vectors, self._room - vectors.nbytes
        return vectors
