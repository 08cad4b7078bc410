"""Several bags of tiles, packed end to end."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from torch import Tensor

from sitecal_client.models.ops import Ops

# For each group of bags, from the shortest up: how many, and the size that they are padded to.
Grouping = tuple[tuple[int, int], ...]


class Origin(NamedTuple):
    """What a pretrained slide encoder needs to see the tiles as they were extracted."""

    # [T, 2]: each tile's column and row on its slide.
    places: Tensor
    # [D] each: what the tiles were standardised with.
    mean: Tensor
    scale: Tensor


@dataclass(frozen=True)
class Batch:
    # [T, D], standardised.
    tiles: Tensor
    # [T], in rising order: each tile's bag. A padding tile has `size`, and counts for nothing.
    bag: Tensor
    size: int
    # Only a training batch carries noise, so only there is dropout on.
    ops: Ops = field(default_factory=Ops)
    origin: Origin | None = None
    # `Pooling.grouping`, worked out beforehand for a pass that must not read `bag` on the host.
    grouping: Grouping | None = None

    def with_tiles(self, tiles: Tensor) -> Self:
        return replace(self, tiles=tiles)

    def row_targets(self, targets: Tensor) -> Tensor:
        """From the bags' targets to those of the rows that the output layer reads."""
        return targets
