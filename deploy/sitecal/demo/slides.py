"""Synthetic whole slides, in the files that scanners write."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np
import tifffile
from PIL import Image, ImageDraw, ImageFilter

from sitecal_client.slides.slide import Pixels

Colour = tuple[int, int, int]
GLASS = (243, 242, 244)


@dataclass(frozen=True)
class Tissue:
    """An oval of pink fibres and purple nuclei. Lengths are in microns."""

    box: tuple[float, float, float, float]  # left, top, right, bottom
    nuclei_per_mm2: float = 3000
    nucleus_um: float = 7
    eosin: Colour = (226, 150, 190)
    haematoxylin: Colour = (88, 52, 134)


def paint(size_um: tuple[float, float], tissues: Sequence[Tissue], mpp: float, seed: int) -> Pixels:
    """The same seed gives the same tissue at any resolution."""
    rng = np.random.default_rng(seed)
    size = round(size_um[0] / mpp), round(size_um[1] / mpp)
    image = Image.new("RGB", size, GLASS)
    for tissue in tissues:
        layer, outline = Image.new("RGB", size, tissue.eosin), Image.new("L", size)
        ImageDraw.Draw(outline).ellipse([edge / mpp for edge in tissue.box], fill=255)
        draw = ImageDraw.Draw(layer)
        low, high = np.array(tissue.box[:2]), np.array(tissue.box[2:])
        area_mm2 = float(np.prod(high - low)) / 1e6
        # Plain floats: arrays of two cost more than the drawing.
        for x, y in rng.uniform(low, high, (round(9000 * area_mm2), 2)).tolist():
            ends = x, y, x + rng.normal(0, 9), y + rng.normal(0, 9)
            shade = _shade(tissue.eosin, 0.2 + 1.4 * rng.random())
            draw.line([end / mpp for end in ends], fill=shade, width=max(1, round(1.5 / mpp)))
        for x, y in rng.uniform(low, high, (round(tissue.nuclei_per_mm2 * area_mm2), 2)).tolist():
            across, down = (tissue.nucleus_um / 2 * (0.7 + 0.6 * rng.random()) for _ in "xy")
            corners = x - across, y - down, x + across, y + down
            shade = _shade(tissue.haematoxylin, 0.7 + 0.5 * rng.random())
            draw.ellipse([corner / mpp for corner in corners], fill=shade)
        image.paste(layer, mask=outline)
    return np.array(image.filter(ImageFilter.GaussianBlur(0.25 / mpp)))


def _shade(colour: Colour, strength: float) -> tuple[int, ...]:
    """The colour of a thinner or thicker layer of the same stain."""
    pairs = zip(colour, GLASS, strict=True)
    return tuple(round(glass * (part / glass) ** strength) for part, glass in pairs)


def write_slide(
    path: Path,
    pixels: Pixels,
    *,
    mpp: float | None,
    vendor: Literal["aperio", "generic"] = "aperio",
    colour: Literal["rgb", "ycbcr"] = "rgb",
    size: tuple[int, int] | None = None,
    tile: int = 256,
    downsamples: Sequence[int] = (1, 4, 16),
    quality: int = 80,
) -> Path:
    """A pyramid of JPEG tiles. The pixels repeat to fill `size`, so a huge slide costs little."""
    width, height = size or (pixels.shape[1], pixels.shape[0])
    about = "Aperio Image Library (synthetic)\n" + (f"|MPP = {mpp}" if mpp else "")
    tables = _jpeg(np.zeros((16, 16, 3), np.uint8), colour, quality, tables_only=True)
    with tifffile.TiffWriter(path, bigtiff=width * height > 2**31) as tiff:
        for downsample in downsamples:
            level = np.asarray(Image.fromarray(pixels).reduce(downsample))
            shape = max(height // downsample, 1), max(width // downsample, 1), 3
            per_cm = 1e4 / (mpp * downsample) if mpp and vendor == "generic" else None
            tiff.write(
                _tiles(level, shape, tile, colour, quality),
                shape=shape,
                dtype=np.uint8,
                tile=(tile, tile),
                # tifffile would want a JPEG codec that it has no use for; corrected below.
                compression="zlib",
                photometric="rgb",
                subfiletype=int(downsample > 1 and vendor == "generic"),
                description=about if vendor == "aperio" else "synthetic",
                metadata=None,
                resolution=(per_cm, per_cm) if per_cm else None,
                resolutionunit="centimeter" if per_cm else None,
                extratags=[(347, 7, len(tables), tables, False)],
            )
    with tifffile.TiffFile(path, mode="r+") as written:
        for page in written.pages:
            tags = page.aspage().tags
            tags["Compression"].overwrite(7)
            tags["PhotometricInterpretation"].overwrite(2 if colour == "rgb" else 6)
    return path


def _tiles(
    level: Pixels, shape: tuple[int, int, int], tile: int, colour: str, quality: int
) -> Iterator[bytes]:
    @cache
    def encoded(x: int, y: int) -> bytes:
        rows = level.take(range(y, y + tile), axis=0, mode="wrap")
        return _jpeg(rows.take(range(x, x + tile), axis=1, mode="wrap"), colour, quality)

    for y in range(0, shape[0], tile):
        for x in range(0, shape[1], tile):
            yield encoded(x % level.shape[1], y % level.shape[0])


def _jpeg(pixels: Pixels, colour: str, quality: int, *, tables_only: bool = False) -> bytes:
    """Like Aperio's: the tables stored apart, and no marker to say what the channels are."""
    # RGB passes through the encoder unconverted when it is told that it has YCbCr.
    mode = "YCbCr" if colour == "rgb" else "RGB"
    image = Image.frombytes(mode, (pixels.shape[1], pixels.shape[0]), pixels.tobytes())
    stream = io.BytesIO()
    subsampling = "4:4:4" if colour == "rgb" else "4:2:0"
    image.save(stream, "JPEG", quality=quality, subsampling=subsampling, streamtype=2 - tables_only)
    written = stream.getvalue()
    return written if tables_only else written[:2] + written[written.index(b"\xff\xc0") :]
