"""One image's masks and maps, as files."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import binary_erosion

from sitecal_client.segmentation.crops import Picture
from sitecal_client.segmentation.maps import FULL_SCALE, Maps
from sitecal_client.segmentation.polygons import feature_collection
from sitecal_shared.arrays import Flags
from sitecal_shared.storage.atomic import published, write_bytes

OUTLINE_COLOUR, PREVIEW_PIXELS = (0, 255, 0), 1024


def save_pictures(
    folder: Path,
    image: Picture,
    maps: Maps,
    mask: Flags,
    structure: str,
    about: Mapping[str, object],
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    _save(folder / "mask.png", Image.fromarray(mask * np.uint8(255)))
    for name in FULL_SCALE:
        _save(folder / f"{name}.png", Image.fromarray(maps.as_bytes(name)))
    preview = Image.fromarray(image)
    preview.thumbnail((PREVIEW_PIXELS, PREVIEW_PIXELS))
    _save(folder / "preview.jpg", outlined(preview, mask))
    write_bytes(
        folder / "mask.geojson", json.dumps(feature_collection(mask, structure, about)).encode()
    )


def outlined(picture: Image.Image, mask: Flags) -> Image.Image:
    """The mask's outline on a copy of the picture, which may be of another size."""
    inside = np.asarray(Image.fromarray(mask).resize(picture.size, Image.Resampling.NEAREST))
    pixels = np.array(picture.convert("RGB"))
    pixels[inside & ~binary_erosion(inside, iterations=2, border_value=1)] = OUTLINE_COLOUR
    return Image.fromarray(pixels)


def _save(path: Path, picture: Image.Image) -> None:
    with published(path) as draft:
        picture.save(
            draft, "PNG" if path.suffix == ".png" else "JPEG", compress_level=1, quality=90
        )
