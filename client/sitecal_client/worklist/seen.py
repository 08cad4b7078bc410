"""One slide's tiles as a frozen pipeline sees them."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from sitecal_client.adaptation.adapter import Adapter
from sitecal_client.bags.bag import Bag
from sitecal_client.elimination.filter import TileFilter
from sitecal_client.release.pipeline import Pipeline
from sitecal_client.training.feed import Standardiser
from sitecal_client.uncertainty.tiles import tile_attention, tile_uncertainty
from sitecal_shared.arrays import Flags, Floats


class SeenTiles:
    """The bag is read a block at a time, and never held. Values are those of the kept tiles."""

    def __init__(self, pipeline: Pipeline, bag: Bag) -> None:
        self._pipeline, self._bag = pipeline, bag
        self.kept: Flags = np.ones(bag.tiles, dtype=bool)
        if pipeline.tile_filter:
            self.kept = TileFilter(pipeline.tile_filter, torch.device("cpu"))(self._standardised())

    def attention(self) -> Floats | None:
        return tile_attention(self._pipeline, self._pieces)

    def uncertainty(self) -> dict[str, Floats]:
        """By kind. Empty if the head cannot judge a tile alone."""
        tiles, has_parts = tile_uncertainty(self._pipeline, self._pieces)
        if tiles is None:
            return {}
        parts = {"aleatoric": tiles.aleatoric, "epistemic": tiles.epistemic} if has_parts else {}
        return {"total": tiles.total, **parts}

    def _standardised(self) -> Iterator[Tensor]:
        standardise = Standardiser(self._pipeline.mean, self._pipeline.scale)
        for block in self._bag.blocks():
            # Predictions are made from a half-precision copy.
            yield torch.from_numpy(standardise(block.astype(np.float16).astype(np.float64))).float()

    def _pieces(self) -> Iterator[Tensor]:
        arrays, first = self._pipeline.adapter, 0
        adapter = Adapter.from_arrays(arrays) if arrays else torch.nn.Identity()
        for tiles in self._standardised():
            kept = self.kept[first : first + len(tiles)]
            first += len(tiles)
            if kept.any():
                yield adapter(tiles[torch.from_numpy(kept)])
