"""The adapter: a small change to each tile's content and style, in front of a frozen head."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from sitecal_shared.arrays import Floats, Singles


class Adapter(nn.Module):
    """x becomes m + (1+γ)⊙content + U((1+g)⊙style) + b + (x − m)·read·write.

    It starts as the identity. Gradient steps move γ, g and b alone.
    """

    centre: Tensor
    directions: Tensor
    read: Tensor
    write: Tensor

    def __init__(
        self, centre: Floats | Singles, directions: Floats | Singles, rank: int = 0
    ) -> None:
        super().__init__()
        width, styles = directions.shape
        self.register_buffer("centre", torch.tensor(centre, dtype=torch.float32))
        self.register_buffer("directions", torch.tensor(directions, dtype=torch.float32))
        self.register_buffer("read", torch.zeros(width, rank))
        self.register_buffer("write", torch.zeros(rank, width))
        self.content_gain = nn.Parameter(torch.zeros(width))
        self.style_gain = nn.Parameter(torch.zeros(styles))
        self.shift = nn.Parameter(torch.zeros(width))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Singles]) -> Self:
        return cls(arrays["centre"], arrays["directions"], len(arrays["write"])).set(**arrays)

    def set(self, **values: Floats | Singles | float) -> Self:
        state = self.state_dict()
        for name, value in values.items():
            state[name].copy_(torch.from_numpy(np.array(value, dtype=np.float32)))
        return self

    def arrays(self) -> dict[str, Singles]:
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}

    def forward(self, tiles: Tensor) -> Tensor:
        # As a gain, a shift and one thin product, since each pass over the tiles is slow.
        restyle = self.directions.T * (self.style_gain[:, None] - self.content_gain)
        read, write = torch.cat([self.directions, self.read], 1), torch.cat([restyle, self.write])
        shift = self.shift - self.content_gain * self.centre - self.centre @ read @ write
        return torch.addcmul(shift, tiles, 1 + self.content_gain).addmm_(tiles @ read, write)
