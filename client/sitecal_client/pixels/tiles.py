"""The tile model's input: each patch as one tile, or the tiles cut from each slide."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from sitecal_client.bags.source import FeatureSource
from sitecal_client.embedding.feed import read, stage
from sitecal_client.embedding.recipe import NO_MASK, Recipe
from sitecal_client.embedding.survey import survey
from sitecal_client.encoders.encoder import Preprocessing
from sitecal_client.pixels import descriptor
from sitecal_client.pixels.backbone import input_pixels
from sitecal_client.pixels.store import ImageStore, pack_images
from sitecal_client.slides.folder import SlideFolder
from sitecal_client.slides.slide import BadSlide, Pixels
from sitecal_shared.extraction import ExtractionRecord, FeatureSpace
from sitecal_shared.settings.images import BackboneSettings

# The number rises with any change to masks, resizing or the descriptor.
TOOL = "sitecal-pixels-1"
_CPU = torch.device("cpu")


def pack_tiles(
    images: FeatureSource,
    slides: Sequence[str],
    folder: Path,
    settings: BackboneSettings,
    *,
    mpp: float | None,
) -> ImageStore:
    """`mpp` is for slides that record no microns per pixel."""
    assert isinstance(images, SlideFolder)
    pixels = input_pixels(settings)
    preprocessing = Preprocessing(pixels, round(pixels / settings.crop))
    recipe = Recipe(tile_um=settings.tile_um, stain=settings.stain)
    patches = images.source(slides[0]).kind == "patch"  # a folder holds one kind
    space = FeatureSpace(
        encoder="patches" if patches else "slides",
        width=len(descriptor.NAMES),
        tile_um=None if patches else settings.tile_um,
        stain_normalisation=settings.stain,
    )
    mask = NO_MASK if patches else recipe.tissue_mask

    def decode(slide: str) -> Iterator[Pixels]:
        side = preprocessing.before_crop
        job = survey(images.source(slide), recipe, pool, pixels=side, assumed_mpp=mpp)
        candidates, seen = job[0].candidates, 0
        for piece in stage(read([job], pool, _CPU), _CPU, preprocessing, keep_blur=False):
            if piece.tiles is not None:
                tiles = piece.tiles.permute(0, 2, 3, 1)
                if candidates > settings.tiles_per_slide:
                    # Evenly spaced over the slide.
                    places = torch.arange(seen, seen + len(tiles)) * settings.tiles_per_slide
                    tiles = tiles[places % candidates < settings.tiles_per_slide]
                seen += len(piece.tiles)
                if len(tiles):
                    yield tiles.numpy()
        if job[0].problem:
            raise BadSlide(job[0].problem)
        if images.has_changed(slide):
            raise BadSlide("it is still being written.")

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return pack_images(
            images,
            slides,
            folder,
            decode=decode,
            recipe=ascii((preprocessing, settings.tiles_per_slide, mpp)),
            record=ExtractionRecord(space=space, tool=TOOL, tissue_mask=mask),
            small=patches,
        )
