"""Several bags of tiles, packed end to end."""

from dataclasses import dataclass, field, replace
from typing import Self

from torch import Tensor

from sitecal_client.models.ops import Ops


@dataclass(frozen=True)
class Batch:
    # [T, D], standardised.
    tiles: Tensor
    # [T], in rising order: each tile's bag. A padding tile has `size`, and counts for nothing.
    bag: Tensor
    size: int
    # Only a training batch carries noise, so only there is dropout on.
    ops: Ops = field(default_factory=Ops)

    def with_tiles(self, tiles: Tensor) -> Self:
        return replace(self, tiles=tiles)
