"""Plain images, each of which is one tile."""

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
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if max(image.size) > MAX_PATCH_PIXELS:
                raise BadSlide(_TOO_LARGE)
            if image.mode.startswith(("I", "F")):  # conversion would clip these to white
                raise BadSlide("it has more than 8 bits of grey. Save it as 8-bit RGB.")
            flat = flattened(image.convert("RGBA"))
    except Image.DecompressionBombError as error:
        raise BadSlide(_TOO_LARGE) from error
    except (OSError, ValueError, SyntaxError) as error:
        raise BadSlide(f"it is not a readable image ({error}). Copy it again.") from error
    side = min(flat.size)
    x, y = (flat.width - side) // 2, (flat.height - side) // 2
    return np.array(flat.crop((x, y, x + side, y + side))), Box(x, y, side, side)
