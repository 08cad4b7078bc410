import shutil

import pytest
from PIL import Image

from sitecal_client.slides.finding import find_sources
from sitecal_shared.errors import SitecalError
from tests.client.slides.scans import scan


def patch(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (8, 8)).save(path)
    return path


def found(*paths, **options):
    return {source.name: source.kind for source in find_sources(paths, **options)}


def test_a_folder_of_slides_accounts_for_previews_and_damaged_files(tmp_path):
    slide = scan(tmp_path / "2024/S.1.SVS")
    patch(tmp_path / "2024/S.1.jpg")
    patch(tmp_path / "out/masks/S.1.jpg")
    (tmp_path / "cut.tif").write_bytes(slide.read_bytes()[:6])
    (tmp_path / "._S.svs").touch()
    (tmp_path / "notes.docx").touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    assert found(tmp_path, slide, skip=tmp_path / "out") == {
        "2024/S.1": "slide",
        "2024/S.1.jpg": "stray",
        "cut": "slide",
    }


def test_a_table_lists_patches_relative_to_itself(tmp_path):
    patch(tmp_path / "a/1.png"), patch(tmp_path / "b/1.tif"), patch(tmp_path / "unlisted.png")
    (tmp_path / "t.csv").write_text("My patches\n\nLabel;File\nx;a/1.png\n;\ny;b\\1.tif\n")
    assert found(tmp_path / "t.csv") == {"a/1": "patch", "b/1": "patch"}


def test_two_slides_never_share_a_bag(tmp_path):
    paths = patch(tmp_path / "a/s.png"), patch(tmp_path / "b/S.png")
    with pytest.raises(SitecalError, match="would both become"):
        found(*paths)
    assert len(found(tmp_path)) == 2


def test_a_dicom_series_is_one_slide_named_after_its_folder(tmp_path, real_data):
    (folder := tmp_path / "S7").mkdir()
    for name in ("1.dcm", "2"):
        shutil.copy(next((real_data / "slides/dicom-camelyon").iterdir()), folder / name)
    assert found(tmp_path) == found(folder) == {"S7": "slide"}


def test_nothing_to_embed_is_refused(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1,2\n")
    for name, cause in (("", "holds no slides"), ("x", "not exist"), ("t.csv", "no column")):
        with pytest.raises(SitecalError, match=cause):
            found(tmp_path / name)
