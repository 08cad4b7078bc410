"""A TIFF's directory of tiles, checked before OpenSlide sees it.

OpenSlide allocates whatever a directory asks for, and ends the process if it cannot.
"""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import COMPRESSION, PHOTOMETRIC

from sitecal_shared.limits import MAX_READ_PIXELS

# Their tiles lie on one plain grid. Philips, for one, may leave out a row.
PLAIN_VENDORS = ("aperio", "generic-tiff")
_TIFF_VENDORS = (*PLAIN_VENDORS, "leica", "philips", "trestle", "ventana")


@dataclass(frozen=True)
class TiledPage:
    size: tuple[int, int]
    tile: tuple[int, int]
    tiles: int  # as many as those two sizes call for
    offsets: NDArray[np.uint64]
    lengths: NDArray[np.uint64]
    is_plain_jpeg: bool
    is_rgb: bool
    jpeg_tables: bytes


def tiled_pages(path: Path, vendor: str | None) -> list[TiledPage]:
    """Raises ValueError, saying what is wrong with the directory."""
    if vendor not in _TIFF_VENDORS:
        return []
    try:
        with tifffile.TiffFile(path) as tiff:
            size = tiff.filehandle.size
            pages = [_described(page.aspage()) for page in tiff.pages if page.aspage().is_tiled]
    except Exception:  # a directory that only OpenSlide makes sense of
        return []
    for page in pages:
        if math.prod(page.tile) > MAX_READ_PIXELS**2:
            raise ValueError(f"its tiles are over {MAX_READ_PIXELS:,} × {MAX_READ_PIXELS:,} pixels")
        if vendor in PLAIN_VENDORS and not page.tiles == page.offsets.size == page.lengths.size:
            raise ValueError("its list of tiles does not match its size")
        if page.lengths.max(initial=0) > size:
            raise ValueError("it lists a tile that is larger than the file")
    return pages


def _described(page: tifffile.TiffPage) -> TiledPage:
    return TiledPage(
        size=(int(page.imagewidth), int(page.imagelength)),
        tile=(int(page.tilewidth), int(page.tilelength)),
        tiles=math.prod(page.chunked),
        offsets=np.array(page.dataoffsets, np.uint64),
        lengths=np.array(page.databytecounts, np.uint64),
        is_plain_jpeg=page.compression == COMPRESSION.JPEG
        and page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
        and (page.planarconfig, page.samplesperpixel, page.bitspersample) == (1, 3, 8),
        is_rgb=page.photometric == PHOTOMETRIC.RGB,
        jpeg_tables=page.jpegtables if isinstance(page.jpegtables, bytes) else b"",
    )
