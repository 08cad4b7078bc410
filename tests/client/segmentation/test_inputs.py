import numpy as np
import pytest
from PIL import Image

from sitecal_client.cases.table import read_cases
from sitecal_client.pixels.folder import open_images
from sitecal_client.pixels.tiles import pack_tiles
from sitecal_client.segmentation.cases import annotated_folder
from sitecal_client.segmentation.files import read_mask
from sitecal_client.segmentation.folder import MaskFolder
from sitecal_client.segmentation.store import pack_regions
from sitecal_client.segmentation.tile_masks import tile_mask
from sitecal_shared.errors import SitecalError
from sitecal_shared.settings.images import BackboneSettings
from sitecal_shared.study import Study
from tests.client.segmentation.glands import gland_image, write_glands

STUDY = Study(classes=("background", "gland"))
LABELS = gland_image(np.random.default_rng(0))[1]


@pytest.fixture
def cases(tmp_path):
    return write_glands(tmp_path, {"North": {"train": 2}})


def packed(folder, cases):
    frame = read_cases(cases, masks=True)
    images = annotated_folder(folder, frame, STUDY)
    return pack_regions(images, list(frame["slide"]), folder / ".store")


@pytest.mark.parametrize(
    "saved",
    [
        Image.fromarray(LABELS > 0),
        Image.fromarray(LABELS.astype(np.uint16) * 256),
        Image.fromarray(LABELS).convert("P"),
        Image.fromarray(np.stack([0 * LABELS, LABELS, 0 * LABELS], axis=2)),
        Image.fromarray(np.stack([0 * LABELS + 255] * 3 + [255 * (LABELS > 0).astype("u1")], 2)),
    ],
    ids=lambda image: image.mode,
)
def test_a_mask_reads_the_same_however_it_was_saved(saved, tmp_path):
    saved.save(tmp_path / "mask.png")
    assert np.array_equal(read_mask(tmp_path / "mask.png", LABELS.shape), LABELS > 0)


@pytest.mark.parametrize("layout", ["images/{}_anno.bmp", "{}_MASK.png", "drawn/{}.png"])
def test_masks_are_found_beside_their_images_or_by_a_column(layout, cases, tmp_path):
    expected = packed(tmp_path, cases).checksum
    (tmp_path / "drawn").mkdir()
    for file in list((tmp_path / "masks").iterdir()):
        Image.open(file).save(tmp_path / layout.format(file.stem))
        file.unlink()
    if layout.startswith("drawn"):
        cases = cases.assign(Mask=cases["slide"].map(layout.format))
    assert packed(tmp_path, cases).checksum == expected


def test_a_tile_model_s_mask_lies_over_its_tile(cases, tmp_path):
    images, slide = open_images(tmp_path), cases["slide"][0]
    backbone = BackboneSettings(name="test_resnet", pixels=32, crop=0.8)
    tile = pack_tiles(images, [slide], tmp_path / ".store", backbone, mpp=None).tiles[0]
    assert ((tile[..., 0] < 185) == tile_mask(images, slide, crop=0.8)).mean() > 0.95


def test_a_changed_mask_is_read_again(cases, tmp_path):
    assert packed(tmp_path, cases).bag(0)[..., 3].any()
    Image.new("L", (51, 40)).save(tmp_path / "masks" / f"{cases['slide'][0]}.png")
    assert not packed(tmp_path, cases).bag(0)[..., 3].any()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda file: file.unlink(), "1 of 3 images have no mask.*North-train-1-40"),
        (lambda file: Image.new("L", (40, 51)).save(file), "mask is 40 × 51 .* image is 51 × 40"),
        (lambda file: Image.new("L", (51, 40)).save(file, "JPEG"), "is a JPEG"),
        (lambda file: file.write_bytes(file.read_bytes()[:60]), "mask is not a readable image"),
        (lambda file: Image.open(file).save(file.with_suffix(".bmp")), "several masks"),
        (lambda file: Image.new("1", (9000, 1)).save(file), "over the limit of 8,192"),
    ],
)
def test_a_bad_mask_is_named(spoil, message, cases, tmp_path):
    spoil(tmp_path / "masks" / "North-train-1-40.png")
    with pytest.raises(SitecalError, match=message):
        packed(tmp_path, cases)


def test_masks_whose_background_is_not_zero_are_refused(cases, tmp_path):
    for file in (tmp_path / "masks").iterdir():
        Image.open(file).point(lambda number: number + 1).save(file)
    with pytest.raises(SitecalError, match="marks every pixel"):
        packed(tmp_path, cases)


def test_a_blank_in_the_mask_column_leaves_a_whole_patient_unlabelled(cases, tmp_path):
    named = ("masks/" + cases["slide"] + ".png").tolist()
    frame = read_cases(cases.assign(mask=[*named[:2], ""]), masks=True)
    assert MaskFolder(tmp_path, frame).mask(cases["slide"][2]) is None
    with pytest.raises(SitecalError, match="Only some images of 'North-train-0'"):
        packed(tmp_path, cases.assign(mask=["", *named[1:]]))
    with pytest.raises(SitecalError, match="do not exist"):
        packed(tmp_path, cases.assign(mask=["nowhere.png", *named[1:]]))


def test_a_mask_without_background_is_named(cases, tmp_path, caplog):
    slide = cases["slide"][0]
    Image.new("RGB", (51, 40), "blue").save(tmp_path / "masks" / f"{slide}.png")
    packed(tmp_path, cases)
    assert f"1 mask(s) mark every pixel as structure: '{slide}'" in caplog.text


def test_the_wrong_folder_is_told_which_is_right(cases, tmp_path):
    with pytest.raises(SitecalError, match="holds both it and masks"):
        packed(tmp_path / "images", cases)
    (bags := tmp_path / "bags").mkdir()
    (bags / f"{cases['slide'][0]}.h5").touch()
    with pytest.raises(SitecalError, match="reads images, not features"):
        packed(bags, cases)
