"""Slides where features would be: simulated, predicted, watched and mapped."""

import base64
import io
import json
import shutil
import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from openslide import OpenSlide
from PIL import Image
from typer.testing import CliRunner

import sitecal
from sitecal.cli.main import app
from sitecal.demo.scanned import write_random_encoder
from sitecal.demo.slides import write_slide
from sitecal.simulation import run
from sitecal_client.cases.columns import Columns
from sitecal_client.daily.cases import unprocessed_slides
from sitecal_client.daily.tables import Cause
from sitecal_client.daily.watcher import Watcher
from sitecal_client.embedding.writing import BagWriter
from sitecal_client.folder import SiteFolder
from sitecal_client.release.predict import predict
from sitecal_client.slides.folder import SlideFolder
from sitecal_client.worklist.attention import SlideMaps
from sitecal_client.worklist.pictures import geojson
from sitecal_shared.errors import SitecalError
from tests.client.slides.scans import OVAL, pixels, scan
from tests.client.worklist.scenes import worklist
from tests.small_study import QUICK, read_table, set_settings


def by_hand(folder, slides, **patients):
    table = pd.DataFrame({"patient": list(patients), "slide": list(patients.values())})
    return predict(folder, table, slides, columns=Columns())


def bad_slides(folder):
    write_slide(folder / "blank.svs", np.full((512, 512, 3), 243, np.uint8), mpp=1.0)
    write_slide(folder / "unscaled.svs", pixels(OVAL, mpp=1.0), mpp=None)
    (folder / "corrupt.svs").write_bytes(b"II*\0" + bytes(500))
    return {"blank": "blank", "unscaled": "`mpp` under [embedding]", "corrupt": "copied whole"}


def times(files):
    return {file: file.stat().st_mtime_ns for file in files}


def test_a_failed_simulation_keeps_its_bags_and_the_next_resumes(scanned, tmp_path, monkeypatch):
    data, out = scanned.report.parents[1], tmp_path / "out"
    cases = read_table(data / "cases.csv")[:20]
    slides = shutil.copytree(data / "slides", tmp_path / "slides")
    bad_slides(slides)
    cases.loc[0, "slide"] = "blank"
    with pytest.raises(SitecalError, match=r"holds slides.*--encoder"):
        sitecal.simulate(cases, slides, out)
    options = {"encoder": data / "random-resnet", "settings": QUICK, "roles": {"North": "train"}}
    with pytest.raises(SitecalError, match="leave out --encoder"):
        sitecal.simulate(cases, data / "study" / "features", out, **options)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(run, "exact_results", lambda *_: 1 / 0)
        sitecal.simulate(cases, slides, out, **options)
    made = times(out.glob("features/*.h5"))
    assert len(made) == 19

    (first := slides / cases["slide"][1]).rename(tmp_path / "away")
    with pytest.raises(SitecalError, match="holds earlier bags"):
        sitecal.simulate(cases, slides, out, **options)
    (tmp_path / "away").rename(first)
    assert sitecal.simulate(cases, slides, out, **options).report.exists()
    assert times(out.glob("features/*.h5")) == made
    assert list(read_table(out / "missing.csv")["slide"]) == ["blank"]


def test_w3_predicting_slides_by_hand_repeats_the_study_and_accounts_for_bad_ones(scanned, lab):
    tested = scanned.predictions().query("split == 'test'")[:2]
    given = {patient: f"{patient}-s1" for patient in tested["patient"]}
    for slide in given.values():
        shutil.copy(scanned.report.parents[1] / "slides" / f"{slide}.svs", lab.features)
    causes = bad_slides(lab.features)
    predicted = by_hand(lab.folder, lab.features, **given, **{name: name for name in causes})
    np.testing.assert_allclose(
        predicted.table.filter(like="p_"), tested.filter(like="p_"), atol=1e-3
    )
    reasons = dict(zip(predicted.missing["slide"], predicted.missing["reason"], strict=True))
    assert all(cause in reasons[slide] for slide, cause in causes.items())
    made = times(lab.kept())
    by_hand(lab.folder, lab.features, **given)
    assert times(lab.kept()) == made and len(made) == 2
    with pytest.raises(SitecalError, match="No slide could be embedded"):
        by_hand(lab.folder, lab.features, someone="blank")


def test_w7_only_the_releases_own_recipe_will_do(simulation, lab, tmp_path):
    lab.scan("S1")
    with pytest.raises(SitecalError, match="made by another tool"):
        by_hand(SiteFolder(simulation.sites["North"]), lab.features, P1="S1")
    set_settings(lab.folder, embedding__weights=str(write_random_encoder(tmp_path, seed=1)))
    with pytest.raises(SitecalError, match=r"not those that made.*\[embedding\]"):
        by_hand(lab.folder, lab.features, P1="S1")
    lab.set(embedding={})
    [patient] = lab.arrive(1)
    assert "needs the weights of random-resnet" in lab.case(patient).slides[0].detail
    assert not lab.kept()


def test_w3_the_watcher_embeds_whole_slides_under_the_lock_and_holds_up_the_rest(lab, monkeypatch):
    locked, add = [], BagWriter.add
    monkeypatch.setattr(BagWriter, "add", lambda *a: locked.append(lab.compute.locked()) or add(*a))
    causes = bad_slides(lab.features)
    for name in causes:
        lab.receive(name, lab.features / f"{name}.svs")
    lab.scan("nobodys")
    Image.new("RGB", (64, 64), "pink").save(lab.features / "preview.jpg")
    lab.receive("only-a-preview", lab.features / "preview.jpg")
    lab.receive("slow", copying := lab.features / "copying.svs")
    whole = (lab.features / "nobodys.svs").read_bytes()
    for share in (0.5, 0.99, 1):
        copying.write_bytes(whole[: int(share * len(whole))])
        lab.watcher.look()
        assert lab.case("slow").reason == "incomplete" and not lab.kept()
    lab.watcher.look()
    assert lab.case("slow").prediction and locked and all(locked)
    assert lab.unprocessed() == {"failed": 3, "awaited": 1, "unlisted": 1}
    for slide in unprocessed_slides(lab.store, Cause.FAILED):
        assert causes[slide.patient] in slide.detail and not lab.history(slide.patient)

    scan(copying, mpp=1.0, seed=5)
    lab.set(embedding__mpp=1.0)
    lab.settle()
    assert len(lab.history("slow")) == 2 and lab.case("unscaled").prediction


def test_a_slide_that_changes_while_it_is_embedded_gets_no_prediction(lab, monkeypatch):
    add = BagWriter.add
    monkeypatch.setattr(
        BagWriter, "add", lambda *a: (lab.features / "slide-of-new-0000.svs").touch() or add(*a)
    )
    [patient] = lab.arrive(1)
    assert not lab.history(patient)


def test_a_stop_does_not_wait_for_embedding_and_loses_nobody(lab, monkeypatch):
    stop, add = threading.Event(), BagWriter.add
    lab.watcher = Watcher(lab.folder, stop, lab.compute)
    monkeypatch.setattr(BagWriter, "add", lambda *a: stop.set() or add(*a))
    patients = lab.arrive(2)
    assert not lab.kept() and not lab.compute.locked()
    lab.restart()
    lab.settle()
    assert all(lab.case(patient).prediction for patient in patients)


def test_a_slide_of_several_files_changes_with_any_of_them(tmp_path):
    (tmp_path / "S1").mkdir()
    (tmp_path / "S1.mrxs").touch()
    slides = SlideFolder(tmp_path)
    assert not slides.has_changed("S1")
    (tmp_path / "S1" / "Data0000.dat").write_bytes(b"more")
    assert slides.has_changed("S1")


def test_real_slides_are_watched_a_dicom_series_by_its_folder(lab, real_data):
    lab.receive("aperio", real_data / "slides" / "CMU-1-Small-Region.svs")
    (series := lab.features / "series").mkdir()
    for name in ("1.dcm", "2.dcm"):
        shutil.copyfile(next(real_data.glob("slides/dicom-camelyon/*.dcm")), series / name)
    lab.receive("dicom", series)
    lab.settle()
    assert lab.case("aperio").prediction
    assert lab.case("dicom").reason not in ("awaited", "incomplete")
    assert "unlisted" not in lab.unprocessed()


def test_a_map_shows_the_slides_own_tiles_and_is_exported_only_once_audited(lab, tmp_path):
    lab.set(watch__audit_share=1)
    [patient] = lab.arrive(1)
    name, out = f"slide-of-{patient}", tmp_path / "maps"
    command = ["site", "map", patient, "--dir", str(lab.folder.root), "--out", str(out)]
    with worklist(lab.folder) as site:
        api, person = site.program(), site.person()

        def ask(suffix="", client=api):
            return client.get(f"/cases/1/attention{suffix}", params={"slide": name})

        assert [ask(kind).status_code for kind in (".png", ".geojson")] == [404, 404]
        assert "base64" not in ask(client=person).text + ask(".svg").text
        assert isinstance(CliRunner().invoke(app, command).exception, SitecalError)
        assert not out.exists()
        lab.truth[patient] = "other"
        lab.diagnose([patient])

        tiles = ask().json()["tiles"]
        x, y = corner = tuple(map(int, tiles["corners"][np.argmax(tiles["shares"])]))
        scanned = OpenSlide(lab.features / f"{name}.svs").read_region(corner, 0, (128, 128))
        shown = Image.open(io.BytesIO(base64.b64decode(tiles["pictures"][0])))
        assert np.array_equal(shown, scanned.convert("RGB"))
        assert ask(client=person).text.count('alt="The tissue') == 5
        objects = ask(".geojson").json()["features"]
        first = min(objects, key=lambda one: one["properties"]["measurements"]["Attention rank"])
        square = [[x, y], [x + 128, y], [x + 128, y + 128], [x, y + 128], [x, y]]
        assert first["geometry"]["coordinates"] == [square]
        assert (first["properties"]["objectType"], len(objects)) == ("tile", len(tiles["shares"]))
        assert CliRunner().invoke(app, command).exit_code == 0
        for kind in ("png", "geojson"):
            assert (out / f"{name}.attention.{kind}").read_bytes() == ask(f".{kind}").content
        assert (out / f"{name}.uncertainty.png").read_bytes() == api.get(
            "/cases/1/uncertainty.png", params={"slide": name}
        ).content
        log = site.person("administrator").get("/access-log").text
        assert "exported an attention map (geojson)" in log and "(command line)" in log

        (lab.features / f"{name}.svs").unlink()
        lab.settle()
        assert "no longer where it was" in ask(client=person).text
        assert ask(".png").content == (out / f"{name}.attention.png").read_bytes()

    # QuPath's origin is the scanned area's corner.
    found = SlideMaps(lab.store).of(lab.case(patient), name)
    box = found.record.thumbnail_box._replace(x=x, y=y)
    moved = replace(found, record=found.record.model_copy(update={"thumbnail_box": box}))
    assert b"[[[0, 0], [128, 0]" in geojson(moved) and corner != (0, 0)

    # A dropped tile is named so, and its neighbours keep their own measurements.
    total = found.uncertainty["total"]
    kept = np.arange(len(total)) > 0
    fewer = replace(found, kept=kept, shares=found.shares[1:], uncertainty={"total": total[1:]})
    dropped, second, *_ = (one["properties"] for one in json.loads(geojson(fewer))["features"])
    assert dropped["classification"]["name"] == "Dropped as ambiguous"
    assert second["measurements"]["Total uncertainty"] == total[1]
