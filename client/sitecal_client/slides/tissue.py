"""Which tiles hold tissue, judged on the overview."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from sitecal_client.slides.overview import MASK_PIXELS, Overview
from sitecal_client.slides.slide import Pixels
from sitecal_shared.arrays import Flags

# Saturation, out of 255. Otsu always splits in two: unbounded, it would find tissue in the noise
# of a blank slide, and call pale tissue glass wherever there is dark tissue too.
_LOWEST_THRESHOLD, _HIGHEST_THRESHOLD = 10, 25
_LEAST_TISSUE = 0.25
_MOST_PEN = 0.25
_BAND_ROWS = 32 * MASK_PIXELS


class Verdict(IntEnum):
    GLASS = 0
    TISSUE = 1
    PEN = 2
    GREY = 3
    BLUR = 4
    LOST = 5


Verdicts = NDArray[np.uint8]  # rows × columns


def find_tissue(overview: Overview, *, keep_pen: bool) -> Verdicts:
    """Where the overview is damaged, tiles are read and judged at full resolution."""
    saturation = np.empty(overview.pixels.shape[:2], np.uint8)
    pen = np.zeros(saturation.shape, np.bool_)
    histogram = np.zeros(256, np.int64)
    for start in range(0, len(saturation), _BAND_ROWS):
        band = np.s_[start : start + _BAND_ROWS]
        saturation[band], ink = _saturation_and_ink(overview.pixels[band])
        if not keep_pen:
            pen[band] = ink
        histogram += np.bincount(saturation[band][~pen[band]], minlength=256)
    threshold = min(max(otsu_threshold(histogram), _LOWEST_THRESHOLD), _HIGHEST_THRESHOLD)
    tissue = _share((saturation > threshold) & ~pen) >= _LEAST_TISSUE
    verdicts = np.where(tissue | overview.unseen, Verdict.TISSUE, Verdict.GLASS).astype(np.uint8)
    verdicts[_share(pen) > _MOST_PEN] = Verdict.PEN
    return verdicts


def otsu_threshold(histogram: NDArray[np.int64]) -> int:
    """The last value of the lower class, for the split with the most variance between classes."""
    below = np.cumsum(histogram, dtype=np.float64)
    sums = np.cumsum(histogram * np.arange(len(histogram)), dtype=np.float64)
    sizes = np.maximum(below * (below[-1] - below), 1)
    return int(np.argmax((sums[-1] * below - sums * below[-1]) ** 2 / sizes))


def _saturation_and_ink(pixels: Pixels) -> tuple[Pixels, Flags]:
    red, green, blue = (pixels[..., channel].astype(np.int32) for channel in range(3))
    high = np.maximum(np.maximum(red, green), blue)
    chroma = high - np.minimum(np.minimum(red, green), blue)
    # Haematoxylin and eosin both absorb green most, and DAB blue. Inks absorb red, or everything.
    green_ink = (green > red + 20) & (green > blue - 10)
    blue_ink = (blue > red + 70) & (green > red)
    black_ink = (high < 90) & (chroma < 25)
    saturation = (255 * chroma // np.maximum(high, 1)).astype(np.uint8)
    return saturation, green_ink | blue_ink | black_ink


def _share(flags: Flags) -> NDArray[np.float64]:
    by_row = flags.reshape(-1, MASK_PIXELS, flags.shape[1]).sum(axis=1, dtype=np.uint8)
    counts = by_row.reshape(len(by_row), -1, MASK_PIXELS).sum(axis=2)
    return np.asarray(counts / MASK_PIXELS**2, np.float64)
