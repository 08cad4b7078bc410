"""A site's images, each with its mask as a fourth channel."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from sitecal_client.bags.source import FeatureSource
from sitecal_client.pixels import descriptor
from sitecal_client.pixels.store import ImageStore, pack_images
from sitecal_client.segmentation.crops import Picture
from sitecal_client.segmentation.files import read_image, read_mask
from sitecal_client.segmentation.folder import MaskFolder
from sitecal_client.slides.slide import BadSlide
from sitecal_shared.errors import SitecalError
from sitecal_shared.extraction import ExtractionRecord, FeatureSpace

# The number rises with any change to how images are read or stitched.
RECORD = ExtractionRecord(
    space=FeatureSpace(encoder="regions", width=len(descriptor.NAMES)), tool="sitecal-regions-1"
)


def pack_regions(images: FeatureSource, slides: Sequence[str], folder: Path) -> ImageStore:
    assert isinstance(images, MaskFolder)

    def decode(slide: str) -> Iterator[Picture]:
        image = read_image(images.source(slide))
        pixels = np.zeros((1, *image.shape[:2], 4), np.uint8)
        pixels[0, ..., :3] = image
        if mask := images.mask(slide):
            pixels[0, ..., 3] = read_mask(mask, image.shape) * np.uint8(255)
        if images.has_changed(slide):
            raise BadSlide("it is still being written.")
        yield pixels

    store = pack_images(
        images, slides, folder, decode=decode, recipe="", record=RECORD, small=False
    )
    annotated = [place for place, slide in enumerate(slides) if images.mask(slide)]
    if annotated and all(store.bag(place)[..., 3].all() for place in annotated):
        raise SitecalError(
            f"Every mask in {images.description} marks every pixel. Export them with 0, black or "
            "nothing for the background."
        )
    return store
