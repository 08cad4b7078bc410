"""True masks, cut as a tile model cuts its patches, to show beside its Grad-CAM."""

from sitecal_client.segmentation.files import read_image, read_mask
from sitecal_client.segmentation.folder import AnnotatedFolder
from sitecal_client.slides.slide import BadSlide
from sitecal_shared.arrays import Flags
from sitecal_shared.errors import SitecalError


def tile_mask(images: AnnotatedFolder, slide: str, *, crop: float) -> Flags | None:
    """The central `crop` of the central square, at the mask's own resolution."""
    source = images.source(slide)
    if source.kind != "patch" or (path := images.mask(slide)) is None:
        return None
    try:
        mask = read_mask(path, read_image(source).shape)
    except BadSlide as fault:
        raise SitecalError(f"Cannot show {slide!r} with its mask: {fault}") from None
    side = round(min(mask.shape) * crop)
    top, left = ((length - side) // 2 for length in mask.shape)
    return mask[top : top + side, left : left + side]
