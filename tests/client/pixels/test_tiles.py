import numpy as np
import pytest
from PIL import Image

from sitecal_client.pixels.folder import open_images
from sitecal_client.pixels.tiles import pack_tiles
from sitecal_shared.errors import SitecalError
from sitecal_shared.settings.images import BackboneSettings
from tests.client.pixels.patches import TINTS, write_patches
from tests.client.slides.scans import EVERYWHERE, scan


@pytest.fixture
def slides(tmp_path):
    return list(write_patches(tmp_path / "in", {"A": TINTS["North"]}, patients=4)["slide"])


def packed(tmp_path, slides, **given):
    settings = BackboneSettings(**{"name": "test_resnet", "pixels": 32, **given})
    return pack_tiles(open_images(tmp_path / "in"), slides, tmp_path / "store", settings, mpp=None)


def test_patches_are_stored_as_they_are_and_in_the_order_asked_for(tmp_path, slides):
    store = packed(tmp_path, slides[::-1])
    expected = [np.array(Image.open(tmp_path / "in" / slide)) for slide in slides[::-1]]
    np.testing.assert_array_equal(store.tiles, expected)


def test_a_crop_keeps_the_centre(tmp_path, slides):
    whole = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    Image.fromarray(whole).save(tmp_path / "in" / slides[0])
    np.testing.assert_array_equal(packed(tmp_path, slides, crop=0.5).tiles[0], whole[16:48, 16:48])


def test_a_store_is_reused_until_it_is_damaged_or_an_image_changes(tmp_path, slides):
    first = np.array(packed(tmp_path, slides).tiles)
    (file,) = (tmp_path / "store").glob("*/pixels.u8")
    made = file.stat().st_mtime_ns
    packed(tmp_path, slides)
    assert file.stat().st_mtime_ns == made
    file.write_bytes(bytes(first.size))
    np.testing.assert_array_equal(packed(tmp_path, slides).tiles, first)
    Image.new("RGB", (32, 32), "red").save(tmp_path / "in" / slides[1])
    assert (packed(tmp_path, slides).tiles[1] == (255, 0, 0)).all()
    assert len(list((tmp_path / "store").iterdir())) == 1


def test_every_unreadable_image_is_named_at_once(tmp_path, slides):
    for slide in slides[1:3]:
        (tmp_path / "in" / slide).write_bytes(b"not an image")
    with pytest.raises(SitecalError, match=f"(?s)2 of 4 images.*{slides[1]}.*{slides[2]}"):
        packed(tmp_path, slides)
    assert not list((tmp_path / "store").iterdir())


def test_a_slide_gives_its_tiles_or_an_even_sample_of_them(tmp_path):
    scan(tmp_path / "in" / "S.tif", EVERYWHERE)
    every = np.array(packed(tmp_path, ["S"], tile_um=128).tiles)
    some = packed(tmp_path, ["S"], tile_um=128, tiles_per_slide=10)
    assert (len(every), some.record.space.tile_um) == (30, 128)
    np.testing.assert_array_equal(some.tiles, every[::3])


def test_a_folder_of_features_is_refused(cohort):
    with pytest.raises(SitecalError, match="holds no patches or slides"):
        open_images(cohort[1])
