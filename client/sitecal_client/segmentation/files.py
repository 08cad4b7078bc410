"""Reading an image, and its mask."""

from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
from PIL import Image

from sitecal_client.segmentation.crops import Picture
from sitecal_client.slides.finding import Source
from sitecal_client.slides.patches import as_rgb, opened_image
from sitecal_client.slides.slide import BadSlide
from sitecal_shared.arrays import Flags
from sitecal_shared.limits import MAX_REGION_PIXELS

_TOO_LARGE = f"is over the limit of {MAX_REGION_PIXELS:,} pixels across. Cut it into regions."


def read_image(source: Source) -> Picture:
    if source.kind == "slide":
        raise BadSlide("it is a whole slide. Segmentation reads regions: export them as PNG.")
    with _opened(source.path, "it") as image:
        return np.asarray(as_rgb(image))


def read_mask(path: Path, shape: tuple[int, ...] | None = None) -> Flags:
    """Whatever is not 0, black or transparent. So each instance may have its own number."""
    with _opened(path, "its mask") as image:
        if image.format == "JPEG":
            raise BadSlide("its mask is a JPEG, whose noise would count as marked. Export a PNG.")
        if shape and image.size != (shape[1], shape[0]):
            raise BadSlide(
                f"its mask is {image.width} × {image.height} pixels, and the image is "
                f"{shape[1]} × {shape[0]}. Export the mask at the image's size."
            )
        if len(image.getbands()) == 1:  # a palette's colours only illustrate its numbers
            return np.asarray(np.asarray(image) != 0)
        colours = np.asarray(image.convert("RGBA"))
    return np.asarray(colours[..., :3].any(axis=2) & (colours[..., 3] > 0))


def _opened(path: Path, what: str) -> AbstractContextManager[Image.Image]:
    return opened_image(path, what, most=MAX_REGION_PIXELS, too_large=f"{what} {_TOO_LARGE}")
