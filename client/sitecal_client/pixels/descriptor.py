"""A few fixed numbers for each tile: its stains and its texture.

They stand where a bag's embeddings do for the standardiser, the domain gate and the drift alarm.
"""

import torch
from torch import Tensor

from sitecal_client.pixels import stains

_LAGS = (1, 2, 4, 8)
NAMES = (
    *(f"mean {name}" for name in stains.NAMES),
    *(f"spread of {name}" for name in stains.NAMES),
    "share of glass",
    "share of black",
    *(f"contrast at {lag} pixels" for lag in _LAGS),
)
_GLASS, _BLACK = 220, 40
_SAMPLED = 48  # pixels across, at least


def describe(tiles: Tensor) -> Tensor:
    """From N × 3 × H × W bytes to N × len(NAMES)."""
    step = max(1, min(tiles.shape[2:]) // _SAMPLED)
    sample = tiles[..., ::step, ::step]
    spread, mean = torch.std_mean(stains.amounts(sample), dim=(2, 3), correction=0)
    shares = sample.amin(dim=1) > _GLASS, sample.amax(dim=1) < _BLACK
    lines = tiles[:, 1, ::step].float()  # green, which both stains darken most
    contrasts = (
        (lines[..., lag:] - lines[..., :-lag]).square_().mean(dim=(1, 2)).log1p() for lag in _LAGS
    )
    rest = [*(flags.float().mean(dim=(1, 2)) for flags in shares), *contrasts]
    return torch.cat([mean, spread, torch.stack(rest, dim=1)], dim=1)
