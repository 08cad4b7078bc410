"""The first look at a slide: where its tissue is, how to read it, and how it is stained."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
import torch
from PIL import Image

from sitecal_client.embedding.bag_file import Counts, fingerprint
from sitecal_client.embedding.recipe import Recipe
from sitecal_client.embedding.stain import FITTERS, Normaliser
from sitecal_client.slides.finding import Source
from sitecal_client.slides.grid import Grid, lay_grid
from sitecal_client.slides.overview import read_overview
from sitecal_client.slides.patches import read_patch
from sitecal_client.slides.reading import Allocate, Chunk, TileReader
from sitecal_client.slides.slide import BadSlide, Box, Pixels, Slide, Unreadable
from sitecal_client.slides.stored import stored_level
from sitecal_client.slides.tissue import Verdict, Verdicts, find_tissue
from sitecal_shared.arrays import Ints
from sitecal_shared.limits import MAX_BAG_TILES

_STAIN_TILES = 64
_STAIN_PIXELS = 64  # across each


class Chunks(Protocol):
    def __call__(self, pool: Executor, size: int, allocate: Allocate) -> Iterator[Chunk]: ...


@dataclass(eq=False)
class Job:
    """One slide on its way through. Later stages amend `verdicts`, and may set `problem`."""

    source: Source
    fingerprint: str
    verdicts: Verdicts
    candidates: int  # tiles to be read
    side: int  # of a tile, as read
    box: Box  # at level 0: the grid, or a patch's central square
    reader: str
    normalise: Normaliser | None
    grid: Grid | None = None  # a patch has neither this nor a thumbnail
    thumbnail: Image.Image | None = None
    mpp_assumed: bool = False
    problem: str | None = None

    def counts(self) -> Counts:
        found = np.bincount(self.verdicts.ravel(), minlength=len(Verdict)).tolist()
        return Counts(
            tiles=found[Verdict.TISSUE],
            pen=found[Verdict.PEN],
            grey=found[Verdict.GREY],
            blurred=found[Verdict.BLUR],
            lost=found[Verdict.LOST],
        )

    def coords(self, cells: Ints) -> Ints:
        return self.grid.coords(cells) if self.grid else np.array([self.box[:2]])


def survey(
    source: Source, recipe: Recipe, pool: Executor, *, pixels: int, assumed_mpp: float | None
) -> tuple[Job, Chunks]:
    """`pixels` is the size to which the encoder wants a tile resized."""
    mark = fingerprint(source.path)
    if source.kind == "patch":
        patch, box = read_patch(source.path)
        whole = np.full((1, 1), Verdict.TISSUE, np.uint8)
        job = Job(source, mark, whole, 1, box.width, box, "image", _fit_stain(recipe, [patch]))
        chunk = Chunk(np.zeros((1, 2), np.int64), patch[None], np.zeros(1, np.bool_), [])
        return job, lambda pool, size, allocate: iter([chunk])

    assert recipe.tile_um is not None
    slide = Slide(source.path)
    grid = lay_grid(slide, tile_um=recipe.tile_um, pixels=pixels, assumed_mpp=assumed_mpp)
    overview = read_overview(slide, grid, pool)
    verdicts = find_tissue(overview, keep_pen=recipe.keep_pen)
    cells = np.argwhere(verdicts == Verdict.TISSUE)[:, ::-1].copy()
    if len(cells) > MAX_BAG_TILES:
        raise BadSlide(f"it has over the limit of {MAX_BAG_TILES:,} tiles. Use a larger --tile-um.")
    spread = cells[:: max(1, -(-len(cells) // _STAIN_TILES))]
    samples = [grid.box(column, row) for column, row in spread.tolist()]
    stored = stored_level(slide, grid.level, samples)

    def sample_tiles() -> Iterator[Pixels]:
        read = stored.read if stored else partial(slide.read, grid.level)
        step = max(1, grid.side // _STAIN_PIXELS)
        for box in samples:
            with suppress(Unreadable):
                yield read(box)[::step, ::step].copy()

    job = Job(
        source,
        mark,
        verdicts,
        len(cells),
        grid.side,
        grid.box_level0,
        "direct" if stored else "openslide",
        _fit_stain(recipe, sample_tiles()),
        grid,
        overview.thumbnail,
        mpp_assumed=slide.mpp() is None,
    )
    return job, TileReader(slide, grid, cells, stored).chunks


def _fit_stain(recipe: Recipe, tiles: Iterator[Pixels] | list[Pixels]) -> Normaliser | None:
    if recipe.stain == "none" or not (pixels := [tile.reshape(-1, 3) for tile in tiles]):
        return None
    return FITTERS[recipe.stain](torch.from_numpy(np.concatenate(pixels)))
