from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import openslide
import pytest
import simplejpeg
import tifffile
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from sitecal.demo.slides import write_slide
from sitecal_client.slides import stored as stored_module
from sitecal_client.slides.grid import lay_grid
from sitecal_client.slides.reading import TileReader
from sitecal_client.slides.slide import BadSlide, Box, Slide
from sitecal_client.slides.stored import stored_level
from tests.client.slides.scans import EVERYWHERE, OVAL, corrupt, pixels, scan, unscan

SAMPLE = [Box(512, 512, 256, 256)]


def grid_of(slide):
    return lay_grid(slide, tile_um=128, pixels=224, assumed_mpp=None)


def all_cells(grid):
    return np.argwhere(np.ones((grid.rows, grid.columns)))[:, ::-1]


def read_all(slide, grid, cells, stored, size=4):
    with ThreadPoolExecutor(3) as pool:
        reader = TileReader(slide, grid, cells, stored)
        chunks = list(reader.chunks(pool, size, lambda shape: np.zeros(shape, np.uint8)))
        for chunk in chunks:
            chunk.wait()
    return [np.concatenate([getattr(one, part) for one in chunks]) for part in ("pixels", "lost")]


def assert_equals_openslide(path, level=0):
    size = (reference := openslide.OpenSlide(path)).level_dimensions[level]
    whole = np.asarray(reference.read_region((0, 0), level, size))[..., :3]
    direct = stored_level(Slide(path), level, [Box(100, 100, 200, 200)]).read(Box(0, 0, *size))
    assert np.array_equal(direct, whole)
    return direct


@pytest.mark.parametrize("vendor", ["aperio", "generic"])
@pytest.mark.parametrize("colour", ["rgb", "ycbcr"])
def test_stored_tiles_equal_openslides(tmp_path, vendor, colour):
    path = scan(tmp_path / "s.tif", vendor=vendor, colour=colour, tile=240)
    assert np.abs(assert_equals_openslide(path).astype(int) - pixels(OVAL)).mean() < 3
    assert_equals_openslide(path, level=1)


def test_a_real_aperio_slides_stored_tiles_equal_openslides(real_data):
    assert_equals_openslide(real_data / "slides/CMU-1-Small-Region.svs")
    jpeg_2000 = Slide(real_data / "slides/tcga-cr-7395-01a-01-ts1.svs")
    assert stored_level(jpeg_2000, 0, SAMPLE) is None


def test_a_slide_whose_colours_would_come_out_wrong_is_left_to_openslide(tmp_path, monkeypatch):
    slide = Slide(scan(tmp_path / "s.svs"))
    assert stored_level(slide, 0, SAMPLE)
    monkeypatch.setattr(stored_module, "_IS_RGB", b"")
    assert stored_level(slide, 0, SAMPLE) is None


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    image = np.random.default_rng(0).integers(0, 256, (300, 410, 3), np.uint8)
    path = tmp_path_factory.mktemp("noise") / "s.svs"
    return Slide(write_slide(path, image, mpp=0.5, tile=48, downsamples=[1]))


@hypothesis_settings(max_examples=25)
@given(
    st.integers(20, 130), st.integers(0, 70), st.integers(1, 9), st.integers(0, 99), st.booleans()
)
def test_any_grid_in_any_chunks_reads_as_openslide_does(noise, side, origin, size, seed, direct):
    shape = {"columns": -(-(410 - origin) // side), "rows": -(-(300 - origin) // side)}
    grid = replace(grid_of(noise), x=origin, y=origin, side=side, **shape)
    cells = all_cells(grid)
    cells = cells[np.random.default_rng(seed).permutation(len(cells)) % 3 != 1]
    stored = stored_level(noise, 0, [grid.box(0, 0)]) if direct else None
    tiles, lost = read_all(noise, grid, cells, stored, size)
    assert not lost.any()
    assert np.array_equal(tiles, [noise.read(0, grid.box(*cell)) for cell in cells.tolist()])


def test_each_stored_tile_is_decoded_once(tmp_path, monkeypatch):
    slide = Slide(scan(tmp_path / "s.svs", tile=240))
    stored, grid, decoded = stored_level(slide, 0, SAMPLE), grid_of(slide), []
    decode = simplejpeg.decode_jpeg
    monkeypatch.setattr(
        simplejpeg, "decode_jpeg", lambda *a, **k: decoded.append(1) or decode(*a, **k)
    )
    read_all(slide, grid, all_cells(grid), stored)
    assert len(decoded) == 7 * 6


@pytest.mark.parametrize("direct", [True, False])
def test_w4_unscanned_regions_are_background(tmp_path, direct):
    unscan(path := scan(tmp_path / "s.tif", EVERYWHERE, vendor="generic"), {7})
    assert openslide.OpenSlide(path).read_region((300, 300), 0, (1, 1)).getpixel((0, 0))[3] == 0
    grid = grid_of(slide := Slide(path))
    stored = stored_level(slide, 0, SAMPLE) if direct else None
    tiles, lost = read_all(slide, grid, all_cells(grid), stored)
    assert np.flatnonzero((tiles == 255).all(axis=(1, 2, 3))).tolist() == [7]
    assert not lost.any()


@pytest.mark.parametrize("direct", [True, False])
def test_w5_a_corrupt_tile_is_lost_and_the_rest_are_read(tmp_path, direct):
    grid = grid_of(slide := Slide(scan(tmp_path / "s.svs", EVERYWHERE)))
    whole, _ = read_all(slide, grid, all_cells(grid), None)
    corrupt(slide.path, [8])
    slide = Slide(slide.path)
    stored = stored_level(slide, 0, SAMPLE) if direct else None
    tiles, lost = read_all(slide, grid, all_cells(grid), stored)
    assert np.flatnonzero(lost).tolist() == [8]
    assert np.array_equal(tiles[~lost], whole[~lost])


@pytest.mark.parametrize(
    ("tag", "value", "cause"),
    [
        ("TileLength", 2**31 - 1, "tiles are over 4,096"),
        ("ImageWidth", 400_000, "does not match its size"),
        ("ImageWidth", 1000, "does not match its size"),
        ("TileByteCounts", [2**32 - 1] * 30, "larger than the file"),
    ],
)
def test_a_directory_that_would_end_the_process_or_shuffle_tiles_is_refused(
    tmp_path, tag, value, cause
):
    with tifffile.TiffFile(path := scan(tmp_path / "s.svs"), mode="r+") as tiff:
        tiff.pages[0].tags[tag].overwrite(value, dtype="I")
    with pytest.raises(BadSlide, match=cause):
        Slide(path)


def test_a_tile_listed_past_any_files_end_is_lost_alone(tmp_path):
    with tifffile.TiffFile(path := scan(tmp_path / "s.svs", EVERYWHERE), mode="r+") as tiff:
        tag = tiff.pages[0].tags["TileOffsets"]
        tag.overwrite([2**32 - 1 if tile == 8 else at for tile, at in enumerate(tag.value)])
    grid = grid_of(slide := Slide(path))
    _, lost = read_all(slide, grid, all_cells(grid), stored_level(slide, 0, SAMPLE))
    assert np.flatnonzero(lost).tolist() == [8]


def test_a_description_that_is_not_utf8_is_read(tmp_path):
    with tifffile.TiffFile(path := scan(tmp_path / "s.svs"), mode="r+") as tiff:
        tag = tiff.pages[0].tags["ImageDescription"]
        tag.overwrite(f"{tag.value}|Präparat = 7".encode("latin-1"))
    assert Slide(path).mpp() == 0.5


def test_the_smallest_level_with_enough_detail_is_read(tmp_path):
    path = write_slide(tmp_path / "s.svs", pixels(OVAL), mpp=0.25, downsamples=[1, 2, 4])
    grid = grid_of(Slide(path))
    assert (grid.level, grid.side, grid.side_level0) == (1, 256, 512)
    assert grid.coords(np.array([[2, 1]])).tolist() == [[1024, 512]]


def test_pixels_that_are_not_square_are_refused(tmp_path):
    path = scan(tmp_path / "s.tif", vendor="generic")
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages[0].tags["YResolution"].overwrite((10_000, 1))
    with pytest.raises(BadSlide, match="not square"):
        grid_of(Slide(path))


def test_a_magnification_given_as_mpp_is_questioned():
    unscaled = SimpleNamespace(mpp=lambda: None)
    with pytest.raises(BadSlide, match=r"--mpp 20 is too coarse.*not magnification"):
        lay_grid(unscaled, tile_um=128, pixels=224, assumed_mpp=20)
