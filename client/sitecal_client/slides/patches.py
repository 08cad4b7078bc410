"""Plain images: a patch, which is one tile, or a region to be segmented."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from sitecal_client.slides.slide import BadSlide, Box, Pixels, flattened
from sitecal_shared.limits import MAX_PATCH_PIXELS

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP")
_TOO_LARGE = (
    f"it is a plain image over the limit of {MAX_PATCH_PIXELS:,} pixels across a patch. "
    "Cut it into patches, or export it as a tiled, pyramidal TIFF."
)


def read_patch(path: Path) -> tuple[Pixels, Box]:
    """The image's central square, and where that lies."""
    with opened_image(path, "it", most=MAX_PATCH_PIXELS, too_large=_TOO_LARGE) as image:
        flat = as_rgb(image)
    side = min(flat.size)
    x, y = (flat.width - side) // 2, (flat.height - side) // 2
    return np.array(flat.crop((x, y, x + side, y + side))), Box(x, y, side, side)


def as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # conversion would clip these to white
        raise BadSlide("it has more than 8 bits of grey. Save it as 8-bit RGB.")
    return flattened(image.convert("RGBA")) if image.has_transparency_data else image.convert("RGB")


@contextmanager
def opened_image(path: Path, what: str, *, most: int, too_large: str) -> Iterator[Image.Image]:
    """Not yet decoded, and at most `most` pixels across. `what` is its name in a message."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if max(image.size) > most:
                raise BadSlide(too_large)
            yield image
    except BadSlide:
        raise
    except Image.DecompressionBombError as error:
        raise BadSlide(too_large) from error
    except Exception as error:  # Pillow has no single error for damaged bytes
        raise BadSlide(f"{what} is not a readable image ({error}). Copy it again.") from error
