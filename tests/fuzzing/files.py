"""The readers of files. Each gives valid files, and a check that any bytes must pass."""

import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime

import h5py
import numpy as np
from PIL import Image

from sitecal.demo.slides import write_slide
from sitecal_client.bags.bag import BadBag
from sitecal_client.bags.coordinates import read_layout
from sitecal_client.bags.hdf5 import open_hdf5
from sitecal_client.bags.records import agree
from sitecal_client.bags.tensors import open_tensor
from sitecal_client.release.manifest import ISSUE, Issue
from sitecal_client.segmentation.files import read_mask
from sitecal_client.slides.grid import lay_grid
from sitecal_client.slides.overview import read_overview
from sitecal_client.slides.patches import read_patch
from sitecal_client.slides.reading import TileReader
from sitecal_client.slides.slide import BadSlide, Slide, Unreadable
from sitecal_client.slides.stored import stored_level
from sitecal_shared.errors import SitecalError
from sitecal_shared.identity.invitation import Invitation, load_invitation, save_invitation
from sitecal_shared.identity.tls import create_authority
from sitecal_shared.storage.documents import load_document
from tests.client.bags.files import tiles, write_h5, write_pt, write_stamp, write_trident
from tests.fuzzing.recording import recorded


def invitations(folder):
    invitation = Invitation(
        site="Hôpital > Nord | {1}",
        address="coordinator.example:8443",
        expires=datetime(2030, 1, 1, tzinfo=UTC),
        secret="ab" * 32,
        authority=create_authority(folder, ["localhost"]).ca_certificate.read_text(),
    )
    save_invitation(path := folder / "invitation", invitation)

    def check(content):
        path.write_bytes(content)
        try:
            assert load_invitation(path) == invitation
        except SitecalError as error:
            assert invitation.secret not in str(error)

    return [path.read_bytes()], check


def small_slides(folder):
    """Three stored tiles by two, in two levels."""
    pixels = np.asarray(_picture().resize((96, 64), Image.Resampling.BICUBIC))
    options = {"mpp": 0.5, "tile": 32, "downsamples": (1, 2)}
    return [
        write_slide(
            folder / "seed.tif", pixels, vendor=vendor, colour=colour, **options
        ).read_bytes()
        for vendor in ("aperio", "generic")
        for colour in ("rgb", "ycbcr")
    ]


def slides(folder):
    """A tile is lost or as OpenSlide shows it, and is lost only if OpenSlide cannot read it."""
    path, pool = folder / "slide.tif", ThreadPoolExecutor(1)

    def check(content):
        path.write_bytes(content)
        with suppress(BadSlide):
            slide = Slide(path)
            grid = lay_grid(slide, tile_um=16, pixels=32, assumed_mpp=None)
            read_overview(slide, grid, pool)
            cells = np.argwhere(np.ones((min(grid.rows, 3), min(grid.columns, 4))))[:, ::-1]
            boxes = [grid.box(*cell) for cell in cells.tolist()]
            reader = TileReader(slide, grid, cells, stored_level(slide, grid.level, boxes))
            [chunk] = reader.chunks(pool, len(cells), lambda shape: np.zeros(shape, np.uint8))
            chunk.wait()
            for box, pixels, lost in zip(boxes, chunk.pixels, chunk.lost, strict=True):
                with suppress(Unreadable):
                    shown = slide.read(grid.level, box)
                    assert not lost, "a readable tile is lost"
                    assert grid.level or np.array_equal(pixels, shown), "wrong pixels"

    return small_slides(folder), check


def images(folder):
    path = folder / "image"

    def check(content):
        path.write_bytes(content)
        with suppress(BadSlide):
            pixels, box = read_patch(path)
            assert (pixels.shape, pixels.dtype) == ((box.width, box.width, 3), np.uint8)
        with suppress(BadSlide):
            mask = read_mask(path)
            assert (mask.ndim, mask.dtype) == (2, bool)

    def saved(mode, kind, **options):
        _picture().convert(mode).save(file := io.BytesIO(), kind, **options)
        return file.getvalue()

    return [
        *(saved(mode, kind) for mode in ("RGB", "L") for kind in ("JPEG", "BMP", "WEBP")),
        *(saved(mode, kind) for mode in ("RGBA", "P", "1", "I;16") for kind in ("PNG", "TIFF")),
        *(saved("RGB", "TIFF", compression=way) for way in ("tiff_lzw", "jpeg", "packbits")),
    ], check


def hdf5_features(folder):
    path = folder / "bag.h5"
    seeds = [
        write_trident(path, tiles()).read_bytes(),
        write_stamp(path, tiles(), extractor="uni", tile_size_um=256.0).read_bytes(),
        write_h5(path, tiles(), chunks=(1, 8)).read_bytes(),
        write_h5(path, tiles(), compression="gzip").read_bytes(),
    ]
    with h5py.File(write_h5(path, tiles()), "a") as file:
        file["coords"] = np.arange(10).reshape(5, 2)
        file.attrs["sitecal"] = (
            '{"version": 1, "tile_level0": 256, "extraction": {"space": {"encoder": "uni"}}}'
        )
    return [*seeds, path.read_bytes()], _bag_check(path, open_hdf5)


def tensor_features(folder):
    path = folder / "bag.pt"
    seeds = [
        write_pt(path, tiles(), _use_new_zipfile_serialization=zipped).read_bytes()
        for zipped in (True, False)
    ]
    return seeds, _bag_check(path, open_tensor)


def release_notes(folder):
    """The one part of a release that is parsed without its hash being checked first."""
    path = folder / ISSUE

    def check(content):
        path.write_bytes(content)
        with suppress(SitecalError):
            load_document(path, Issue)

    files = recorded(folder.parent, "clusters").moments[-1].files
    return [content for file, content in files.items() if file.name == ISSUE], check


def _bag_check(path, open_bag):
    def check(content):
        path.write_bytes(content)
        with suppress(BadBag, SitecalError):
            bag = open_bag(path)
            assert bag.tiles * bag.width <= 2000 * len(content), "more than the file can hold"
            assert sum(block.size for block in bag.blocks()) == bag.tiles * bag.width
            agree({"slide": bag.recorded}, {}, bag.width)
            read_layout(path, bag.tiles)

    return check


def _picture():
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (8, 12, 3), np.uint8))
