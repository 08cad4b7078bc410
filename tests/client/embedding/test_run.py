from dataclasses import replace

import h5py
import numpy as np
import pandas as pd
import pytest
import tifffile
import torch
from PIL import Image, ImageDraw, ImageFilter

from sitecal.demo.slides import GLASS, Tissue, write_slide
from sitecal_client.embedding.bag_file import read_coords, read_record, read_thumbnail, read_tiles
from sitecal_client.encoders import runner
from sitecal_client.slides.slide import Box, Slide
from sitecal_shared.errors import SitecalError
from tests.client.encoders.small import tiny_weights
from tests.client.slides.scans import EVERYWHERE, OVAL, corrupt, pixels, scan, unscan


@pytest.fixture
def slides(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def features(bag):
    with h5py.File(bag) as file:
        return file["features"][:]


def cells(bag):
    return {tuple(cell) for cell in (read_coords(bag) // read_record(bag).tile_level0).tolist()}


def test_w1_a_slide_without_a_believable_scale_is_named_and_mpp_offered(run, slides):
    write_slide(slides / "none.svs", pixels(OVAL), mpp=None)
    write_slide(slides / "72dpi.tif", pixels(OVAL), mpp=25_400 / 72, vendor="generic")
    scan(slides / "good.svs")
    first = run()
    assert [one.status for one in first.values()] == ["refused", "embedded", "refused"]
    assert "impossible 352.8" in first["72dpi"].reason
    assert "--mpp" in first["none"].reason
    assert {one.counts.tiles for one in run(setup={"mpp": 0.5}).values()} == {26}
    again = run(setup={"mpp": 0.25})
    assert [(one.status, one.mpp) for one in again.values()] == [
        ("embedded", 0.25),
        ("done earlier", 0.5),
        ("embedded", 0.25),
    ]


def test_w2_tiles_have_one_physical_size(run, slides, tmp_path):
    for mpp in (0.25, 0.265, 0.5):
        scan(slides / f"{mpp}.svs", mpp=mpp)
    bags = [tmp_path / f"out/{name}.h5" for name in run()]
    for bag in bags:
        record = read_record(bag)
        assert record.tile_level0 * record.mpp == pytest.approx(128, abs=0.25)
        assert cells(bag) == cells(bags[0])
        tile, first = (
            np.asarray(read_tiles(one, [9])[0].resize((32, 32))) for one in (bag, bags[0])
        )
        assert np.corrcoef(tile[..., 1].ravel(), first[..., 1].ravel())[0, 1] > 0.9


def test_w3_blank_pale_and_tiny_slides_are_each_accounted_for(run, slides, tmp_path):
    glass = np.random.default_rng(0).normal(GLASS, 2, (1024, 1024, 3)).astype(np.uint8)
    write_slide(slides / "blank.svs", glass, mpp=0.5)
    write_slide(slides / "tinted.svs", glass - np.uint8([0, 8, 40]), mpp=0.5)
    scan(slides / "pale.svs", replace(OVAL, eosin=(240, 222, 234), haematoxylin=(205, 190, 220)))
    scan(slides / "tiny.svs", Tissue((260, 260, 380, 380)))
    scan(slides / "good.svs")
    (slides / "empty.svs").touch()
    run()
    summary = pd.read_csv(tmp_path / "out/summary.csv", index_col="slide")
    assert summary[["status", "tiles"]].T.to_dict("list") == {
        "blank": ["no tissue", 0],
        "empty": ["refused", 0],
        "good": ["embedded", 26],
        "pale": ["embedded", 26],
        "tinted": ["no tissue", 0],
        "tiny": ["embedded", 1],
    }
    assert {bag.stem for bag in tmp_path.glob("out/*.h5")} == {"good", "pale", "tiny"}
    assert len(list(tmp_path.glob("out/masks/*.jpg"))) == 5


def test_w4_an_unscanned_region_is_never_tissue(run, slides, tmp_path):
    unscan(scan(slides / "s.tif", EVERYWHERE, vendor="generic", downsamples=[1]), {0, 7})
    assert run(keep_pen=True, keep_blur=True)["s"].counts.tiles == 28
    assert not cells(tmp_path / "out/s.h5") & {(0, 0), (1, 1)}


@pytest.mark.parametrize("downsamples", [[1], [1, 4]])
def test_w5_a_corrupt_tile_is_counted_and_the_rest_embedded(run, slides, tmp_path, downsamples):
    for name, tiles in (("whole", []), ("one", [8]), ("many", range(12))):
        corrupt(scan(slides / f"{name}.svs", EVERYWHERE, downsamples=downsamples), tiles)
    outcomes = run()
    assert (outcomes["one"].counts.lost, outcomes["one"].reason) == (1, "1 damaged tile was lost.")
    whole = np.delete(features(tmp_path / "out/whole.h5"), 8, axis=0)
    np.testing.assert_allclose(features(tmp_path / "out/one.h5"), whole, atol=0.01)
    assert "12 of its 30 tiles are damaged" in outcomes["many"].reason
    assert sorted(path.name for path in tmp_path.glob("out/*.*") if path.is_file()) == [
        *("one.h5", "recipe.json", "summary.csv", "whole.h5")
    ]


def test_w5_a_corrupt_overview_hides_no_tissue(run, slides):
    corrupt(scan(slides / "s.svs", EVERYWHERE), [0], level=1)
    assert run()["s"].counts.tiles == 30


def test_w6_nothing_is_stored_from_an_encoder_that_always_overflows(run, slides, tmp_path):
    scan(slides / "s.svs")
    broken = tiny_weights(tmp_path / "w", change=lambda state: state["norm.weight"].fill_(3e38))
    assert "overflows" in run(setup={"weights": broken})["s"].reason
    assert not [*tmp_path.glob("out/*.h5"), *tmp_path.glob("out/.*.part")]
    assert run()["s"].status == "embedded"


def test_pen_and_blur_are_left_out_unless_kept(run, slides, tmp_path):
    image = Image.fromarray(pixels(EVERYWHERE))
    image.paste(image.filter(ImageFilter.GaussianBlur(4)).crop((0, 0, 1536, 256)))
    for column, ink in enumerate([(30, 70, 190), (20, 130, 90), (25, 25, 30)]):
        ImageDraw.Draw(image).rectangle((column * 256, 768, column * 256 + 150, 1023), fill=ink)
    write_slide(slides / "s.svs", np.asarray(image), mpp=0.5)
    counts = run()["s"].counts
    assert (counts.tiles, counts.pen, counts.blurred) == (21, 3, 6)
    left_out = {*((column, 0) for column in range(6)), (0, 3), (1, 3), (2, 3)}
    assert not cells(tmp_path / "out/s.h5") & left_out
    assert run(out="all", keep_pen=True, keep_blur=True)["s"].counts.tiles == 30


def test_an_immunostain_is_not_pen(run, slides):
    scan(slides / "s.svs", replace(EVERYWHERE, eosin=(190, 200, 225), haematoxylin=(120, 70, 35)))
    assert run()["s"].counts.tiles == 30


@pytest.mark.parametrize("stain", ["macenko", "reinhard"])
def test_normalising_brings_two_stainings_together(run, slides, tmp_path, stain):
    scan(slides / "a.svs", EVERYWHERE)
    scan(slides / "b.svs", replace(EVERYWHERE, eosin=(200, 110, 170), haematoxylin=(55, 25, 105)))

    def gap(out, **recipe):
        run(out=out, **recipe)
        return np.abs(features(tmp_path / out / "a.h5") - features(tmp_path / out / "b.h5")).mean()

    assert gap("normalised", stain=stain) < gap("raw") / 2


def test_batches_that_span_slides_change_nothing(run, slides, tmp_path):
    for seed in range(2):
        scan(slides / f"{seed}.svs", seed=seed)
    run(), run(out="odd", setup={"batch": 7, "threads": 3})
    for name in ("0.h5", "1.h5"):
        bags = [features(tmp_path / out / name) for out in ("out", "odd")]
        np.testing.assert_allclose(*bags, atol=0.01)


def test_a_cpu_and_16_bits_make_one_cohort_and_the_summary_says_which(
    run, slides, tmp_path, monkeypatch
):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    for name, precisions in {"exact": [], "halved": [runner.Precision(torch.float16)]}.items():
        monkeypatch.setattr(runner, "_precisions", lambda *_, chosen=precisions: chosen)
        scan(slides / f"{name}.svs")
        run()
    summary = pd.read_csv(tmp_path / "out/summary.csv")
    assert summary["precision"].tolist() == ["float32", "float16"]
    exact, halved = (read_record(tmp_path / f"out/{name}.h5") for name in summary["slide"])
    assert exact.extraction == halved.extraction


def test_a_bag_leads_back_to_its_tiles_and_thumbnail(run, slides, tmp_path):
    path = scan(slides / "s.svs", mpp=0.25)
    run()
    with h5py.File(bag := tmp_path / "out/s.h5") as file:
        assert file["features"].shape == (26, 32)
        assert file["coords"].attrs["patch_size"] == 512
        x, y = file["coords"][3].tolist()
    assert np.array_equal(read_tiles(bag, [3])[0], Slide(path).read(0, Box(x, y, 512, 512)))
    scan(path, seed=1)
    with pytest.raises(SitecalError, match="is not at"):
        read_tiles(bag, [3])
    thumbnail = read_thumbnail(bag)
    expected = Image.fromarray(pixels(OVAL, mpp=0.25)).resize(thumbnail.size, Image.Resampling.BOX)
    assert np.abs(np.asarray(thumbnail, int) - expected).mean() < 8
    assert read_record(bag).thumbnail_box == (0, 0, 3072, 2560)


def test_each_patch_is_a_bag_of_one_tile(run, slides, tmp_path):
    patch = Image.fromarray(pixels(EVERYWHERE)[:96, :96])
    patch.save(slides / "rgb.png")
    patch.convert("RGBA").save(slides / "rgba.tif")
    patch.crop((-10, 0, 106, 96)).save(slides / "wide.bmp")
    Image.new("RGB", (3000, 8)).save(slides / "huge.png")
    tifffile.imwrite(slides / "deep.tif", np.full((8, 8), 999, np.uint16))
    (slides / "cut.png").write_bytes((slides / "rgb.png").read_bytes()[:200])
    outcomes = run()
    assert [name for name, one in outcomes.items() if not one.has_bag] == ["cut", "deep", "huge"]
    vectors = [features(tmp_path / f"out/{name}.h5") for name in ("rgb", "rgba", "wide")]
    assert vectors[0].shape == (1, 32)
    np.testing.assert_allclose(vectors[1:], [vectors[0]] * 2, atol=1e-3)
    assert np.array_equal(read_thumbnail(tmp_path / "out/wide.h5"), patch)


def test_the_real_slides_are_embedded_or_refused_with_the_cause(run, real_data):
    aperio, overview, damaged, no_scale = run(real_data / "slides").values()
    assert (aperio.status, aperio.reader, aperio.counts.tiles) == ("embedded", "direct", 46)
    assert "too coarse" in overview.reason
    assert "OpenSlide cannot open it" in damaged.reason
    assert "--mpp" in no_scale.reason
    (dicom,) = run(real_data / "slides/dicom-camelyon", "coarse", tile_um=3500).values()
    assert (dicom.status, dicom.reader) == ("embedded", "openslide")


def test_a_refused_namesake_does_not_take_a_bags_row_in_the_summary(run, slides, tmp_path):
    scan(slides / "x.svs")
    (tmp_path / "other").mkdir()
    write_slide(tmp_path / "other" / "x.svs", pixels(EVERYWHERE), mpp=0.5)
    run()
    run("other")
    summary = pd.read_csv(tmp_path / "out" / "summary.csv")
    assert list(summary["status"]) == ["embedded", "refused"]
    assert list(summary["path"]) == [str(slides / "x.svs"), str(tmp_path / "other" / "x.svs")]
