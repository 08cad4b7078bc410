"""Judging tiles on their own pixels, for what the overview cannot show."""

import torch
from torch import Tensor

from sitecal_client.slides.tissue import Verdict

_GREY_SATURATION = 0.05
_MOST_GREY = 0.75
# Squared differences between pixels 2 apart, over those between pixels 8 apart. This tends to 1/16
# as detail is smoothed away, and does not depend on how strong the stain is.
_LEAST_SHARPNESS = 0.1
# In grey levels. Below this, a tile is flat and its sharpness is that of noise.
_LEAST_CONTRAST = 1.5
_STRIDE = 7  # no multiple of JPEG's blocks


def screen(tiles: Tensor, *, side: int, keep_blur: bool) -> Tensor:
    """A verdict for each of tiles × 3 × pixels × pixels bytes, `side` pixels across as scanned."""
    sample = tiles[..., ::_STRIDE, ::_STRIDE].float()
    high, low = sample.amax(dim=1), sample.amin(dim=1)
    grey = (high - low <= _GREY_SATURATION * high).float().mean(dim=(1, 2)) > _MOST_GREY
    verdicts = torch.where(grey, Verdict.GREY.value, Verdict.TISSUE.value)
    if keep_blur:
        return verdicts
    green = tiles[:, 1]  # the channel that both stains darken most
    lines = torch.cat([green[:, ::_STRIDE], green.mT[:, ::_STRIDE]], dim=1).float()
    lag = min(max(2, round(2 * tiles.shape[-1] / side)), 4)  # an enlarged tile is not a blurred one
    near, far = (
        (lines[..., k:] - lines[..., :-k]).square_().mean(dim=(1, 2)) for k in (lag, 4 * lag)
    )
    blurred = (near < _LEAST_SHARPNESS * far) | (far < _LEAST_CONTRAST**2)
    return verdicts.masked_fill_(blurred & ~grey, Verdict.BLUR.value)
