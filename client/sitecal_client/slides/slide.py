"""A whole slide, as OpenSlide reads it."""

import math
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from openslide import OpenSlide, OpenSlideCache, OpenSlideError, OpenSlideUnsupportedFormatError
from PIL import Image

from sitecal_client.slides.directory import tiled_pages

Pixels = NDArray[np.uint8]  # RGB, channels last

# Room for the stored tiles under one row of ours, which the next row needs again.
_CACHE_BYTES = 128 << 20
# Each failed read costs a reopening.
_MOST_FAILURES = 500
_COPY_AGAIN = "Check that it was copied whole, or export it again from the scanner."


class BadSlide(Exception):
    """Why one slide cannot be embedded, and the cure, worded to follow the slide's name."""


class Unreadable(Exception):
    """One region is damaged. The others can still be read."""


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int


class Slide:
    """Any number of threads may read at once. The file closes when the last of them lets go."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._failures = count(1)
        try:
            self.pages = tiled_pages(path, OpenSlide.detect_format(path))
        except ValueError as error:
            raise BadSlide(f"{error}. {_COPY_AGAIN}") from error
        self._handle = handle = self._open()
        # One whose name is not UTF-8 is listed, but cannot be looked up.
        found = ((name, handle.properties.get(name)) for name in handle.properties)
        self.properties = {name: value for name, value in found if value is not None}
        self.vendor = self.properties["openslide.vendor"]
        self.sizes = handle.level_dimensions
        self.downsamples = handle.level_downsamples
        self.background = tuple(
            bytes.fromhex(self.properties.get("openslide.background-color", "ffffff"))
        )
        # The scanned area, in level-0 pixels.
        self.bounds = Box(
            *(
                int(self.properties.get(f"openslide.bounds-{part}", whole))
                for part, whole in zip(Box._fields, (0, 0, *self.sizes[0]), strict=True)
            )
        )

    def mpp(self) -> float | None:
        """Microns per level-0 pixel, if the file records a believable figure."""
        across = float(self.properties.get("openslide.mpp-x", "nan"))
        down = float(self.properties.get("openslide.mpp-y", across))
        # Image editors stamp a plain TIFF with a printer's resolution, such as 72 dpi.
        most = 10 if self.vendor == "generic-tiff" else 50
        if not (0.02 <= across <= most and 0.02 <= down <= most):
            return None
        if not math.isclose(across, down, rel_tol=0.05):
            raise BadSlide(
                f"its pixels are not square ({across:.3g} by {down:.3g} microns). "
                "Export it again with square pixels."
            )
        return (across + down) / 2

    def coarsest_level(self, downsample: float) -> int:
        """The smallest level that has this much detail, give or take a scanner's rounding."""
        enough = [at for at, its in enumerate(self.downsamples) if its <= downsample * 1.05]
        return max(enough, default=0)

    def read(self, level: int, box: Box) -> Pixels:
        """`box` is in the level's own pixels. What was never scanned is background."""
        scale = self.downsamples[level]
        request = (round(box.x * scale), round(box.y * scale)), level, (box.width, box.height)
        try:
            region = self._handle.read_region(*request)
        except OpenSlideError:
            # An error stays with its handle, and may have been another thread's.
            private = self._open()
            try:
                region = private.read_region(*request)
            except OpenSlideError as error:
                if next(self._failures) > _MOST_FAILURES:
                    raise BadSlide(f"much of it is damaged ({error}). Copy it again.") from error
                raise Unreadable(str(error)) from error
            self._handle = private
        return np.asarray(flattened(region, self.background))

    def _open(self) -> OpenSlide:
        try:
            handle = OpenSlide(self.path)
        except OpenSlideUnsupportedFormatError as error:
            raise BadSlide(
                "OpenSlide does not recognise it. Check that it was copied whole, or export it "
                "as a tiled, pyramidal TIFF."
            ) from error
        except OpenSlideError as error:
            raise BadSlide(f"OpenSlide cannot open it ({error}). {_COPY_AGAIN}") from error
        handle.set_cache(OpenSlideCache(_CACHE_BYTES))
        return handle


def flattened(image: Image.Image, background: tuple[int, ...] = (255, 255, 255)) -> Image.Image:
    """An RGBA image over a background. Merely dropping alpha would turn glass black."""
    flat = Image.new("RGB", image.size, background)
    flat.paste(image, mask=image)
    return flat
