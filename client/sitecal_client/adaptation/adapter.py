"""The adapter: a small change to each tile's content and style, in front of a frozen head."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from sitecal_shared.arrays import Singles
from sitecal_shared.style import StyleSpace


class Adapter(nn.Module):
    """x becomes m + (1+γ)⊙content + U((1+g)⊙style) + b. It starts as the identity."""

    centre: Tensor
    directions: Tensor

    def __init__(self, centre: Singles, directions: Singles) -> None:
        super().__init__()
        width, styles = directions.shape
        self.register_buffer("centre", torch.tensor(centre))
        self.register_buffer("directions", torch.tensor(directions))
        self.content_gain = nn.Parameter(torch.zeros(width))
        self.style_gain = nn.Parameter(torch.zeros(styles))
        self.shift = nn.Parameter(torch.zeros(width))

    @classmethod
    def identity(cls, space: StyleSpace) -> Self:
        return cls(space.centre.astype(np.float32), space.directions.astype(np.float32))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Singles]) -> Self:
        adapter = cls(arrays["centre"], arrays["directions"])
        adapter.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        return adapter

    def arrays(self) -> dict[str, Singles]:
        return {name: tensor.cpu().numpy() for name, tensor in self.state_dict().items()}

    def style(self, tiles: Tensor) -> Tensor:
        return (tiles - self.centre) @ self.directions

    def forward(self, tiles: Tensor) -> Tensor:
        style = self.style(tiles)
        content = tiles - self.centre - style @ self.directions.T
        restyled = (self.style_gain * style) @ self.directions.T
        return tiles + self.content_gain * content + restyled + self.shift
