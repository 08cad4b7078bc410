import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from sitecal_client.segmentation import maps, stitching
from sitecal_client.segmentation.crops import CELL
from sitecal_client.segmentation.stitching import Windows

CPU = torch.device("cpu")


def rows_of(cells):
    return cells.permute(0, 2, 3, 1).flatten(0, 2)


def cell_means(pixels):
    return rows_of(functional.avg_pool2d(pixels, CELL))


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 3), st.sampled_from([0, 0.5]))
def test_every_cell_lands_in_its_place(height, width, downsample, overlap):
    cell = CELL * downsample
    cells = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    image = cells.repeat(cell, 0).repeat(cell, 1)[: height * cell - 1]
    stitched = torch.cat(list(Windows(16, downsample, CPU, overlap).bands(cell_means, image)))
    assert np.allclose(stitched, cells, atol=1e-3)


@pytest.mark.parametrize(("overlap", "seams"), [(0.5, False), (0, True)])
def test_a_flat_image_shows_no_seam_unless_windows_only_abut(overlap, seams):
    def network(pixels):
        """As any network does, it errs at its window's edge, and by what the window holds."""
        blurred = functional.avg_pool2d(torch.ones_like(pixels), 5, stride=CELL, padding=2)
        return rows_of(blurred + 0.3 * (torch.arange(len(pixels)) % 2).view(-1, 1, 1, 1))

    bands = Windows(64, 1, CPU, overlap).bands(network, np.zeros((192, 256, 3), np.uint8))
    inner = torch.cat(list(bands))[2:-2, 2:-2]
    assert (max(inner.diff(dim=axis).abs().max() for axis in (0, 1)) > 0.04) == seams


def test_what_is_held_at_once_does_not_grow_with_the_image(monkeypatch):
    monkeypatch.setitem(stitching._PIXELS_AT_ONCE, "cpu", 4 * 32**2)
    batches = []

    def network(pixels):
        batches.append(len(pixels))
        return cell_means(pixels)

    bands = Windows(32, 1, CPU).bands(network, np.zeros((600, 200, 3), np.uint8))
    assert len(next(bands)) <= 8
    assert (max(batches), sum(batches)) == (4, 12)  # one row of windows, and no more
    assert max(band.untyped_storage().nbytes() for band in bands) == 16 * 100 * 3 * 4


def test_maps_are_enlarged_alike_in_bands_and_whole(monkeypatch):
    cells = np.random.default_rng(0).random((9, 7), np.float32)
    whole = functional.interpolate(torch.tensor(cells)[None, None], (54, 42), mode="bilinear")
    monkeypatch.setattr(maps, "_PIXELS_AT_ONCE", 500)
    bands = list(maps.Maps({"probability": cells}, 6, 50, 41).bands("probability"))
    assert len(bands) == 5
    assert np.allclose(np.vstack([band for _, band in bands]), whole[0, 0, :50, :41], atol=1e-5)
