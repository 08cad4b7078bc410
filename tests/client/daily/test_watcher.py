import logging
import os
import shutil
import threading
import time

import numpy as np
import pandas as pd
import pytest
from prometheus_client import CollectorRegistry, generate_latest

import sitecal
from sitecal_client.bags.folder import FeatureFolder
from sitecal_client.cases.columns import Columns
from sitecal_client.daily import follower, inbox, scoring
from sitecal_client.daily.metrics import DailyCollector
from sitecal_client.daily.status import standing, workload
from sitecal_client.daily.watcher import Watcher, watch
from sitecal_client.folder import SiteFolder
from sitecal_client.release.predict import predict
from tests.client.daily.ward import Ward
from tests.small_study import QUICK, read_table


def test_watched_patients_get_what_site_predict_gives(ward):
    ward.arrive(70)
    by_hand = predict(ward.folder, ward.list, ward.features, columns=Columns()).table
    shared = [name for name in by_hand if name not in ("site", "split", "label")]
    pd.testing.assert_frame_equal(
        ward.table()[shared], by_hand[shared], check_dtype=False, atol=1e-5
    )
    assert set(by_hand["decision"]) == {"report", "refer"}
    assert standing(ward.store).monitored == 70


def test_a_patient_waits_for_every_slide_to_be_complete(ward):
    ward.rows += [("p", "a"), ("p", "b.svs")]
    ward.save_list()
    ward.scan("a")
    ward.settle()
    assert (ward.case("p").reason, ward.unprocessed()) == ("awaited", {"awaited": 1})
    ward.scan("b")
    (ward.features / "b.h5.lock").touch()
    ward.settle()
    assert ward.unprocessed() == {"incomplete": 1}
    (ward.features / "b.h5.lock").unlink()
    for _ in range(3):  # still being written
        ward.scan("b")
        ward.watcher.look()
        assert ward.case("p").reason == "incomplete"
    ward.watcher.look()
    assert [made.slides for made in ward.history("p")] == [("a", "b.svs")]
    assert ward.unprocessed() == {}


def test_a_late_or_replaced_slide_supersedes_and_counts_for_drift_once(ward):
    (patient,) = ward.arrive(1)
    ward.rows.append((patient, "late"))
    ward.save_list()
    ward.settle()
    assert (ward.case(patient).decision, ward.case(patient).prediction) == ("unprocessed", None)
    for _ in range(2):
        ward.scan("late")
        ward.settle()
    history = ward.history(patient)
    assert [len(made.slides) for made in history] == [2, 2, 1]
    assert len({made.ood_score for made in history}) == 3
    assert ward.case(patient).prediction == history[0]
    assert standing(ward.store).monitored == 1


def test_copied_archived_or_delisted_slides_leave_predictions_standing(ward, tmp_path):
    copied, archived, _ = ward.arrive(3)
    before = ward.table()
    os.utime(ward.features / f"slide-of-{copied}.h5")
    (ward.features / f"slide-of-{archived}.h5").unlink()
    ward.rows.pop()
    ward.save_list()
    ward.settle()
    ward.set(watch__features=str(shutil.copytree(ward.features, tmp_path / "restored")))
    ward.restart()
    ward.settle()
    pd.testing.assert_frame_equal(ward.table(), before)


def test_t8_bad_slides_and_rows_are_shown_and_block_nobody_else(ward):
    ward.scan("nan", lambda tiles: tiles * np.nan)
    ward.scan("narrow", lambda tiles: tiles[:, :60])
    for slide in ("fine", "shared", "stray", "nobodys", "first", "good", "cut"):
        ward.scan(slide)
    os.truncate(ward.features / "cut.h5", 3000)
    ward.list.write_text(
        "patient,slide,label\n"
        "a,nan,\na,fine,\nb,narrow,\nc,cut,\nd,shared,\ne,shared.svs,\n,nobodys,\n"
        "f,first,\nf,second,x,y\nz,1,2,3\ng,,\nh,good,no such label\nh,good,another\n"
    )
    ward.settle()
    table = ward.table().fillna({"patient": ""})
    found = dict(zip(table["patient"] + ":" + table["slides"], table["reason"], strict=True))
    assert found.pop("h:good") in ("single", "multiple", "empty")
    assert found == {
        **dict.fromkeys(["a:fine|nan", "b:narrow", "c:cut"], "failed"),
        **dict.fromkeys(["d:shared", "e:shared.svs", "f:first", "g:", ":nobodys", ":"], "bad-row"),
        ":stray.h5": "unlisted",
    }
    assert [slide.name for slide in ward.case("a").slides if "NaN" in slide.detail] == ["nan"]
    assert "width is 60, and was 64" in ward.case("b").slides[0].detail

    ward.scan("nan")
    ward.list.write_text("patient,slide\na,nan\na,fine\n")
    ward.settle()
    assert ward.case("a").prediction
    assert ward.unprocessed() == {"unlisted": 6}


def test_a_failure_is_tried_again_and_stays_shown_meanwhile(ward, monkeypatch):
    monkeypatch.setattr(follower, "RETRY_SECONDS", 0)
    with monkeypatch.context() as patched:
        patched.setattr(scoring, "score_patients", None)
        (patient,) = ward.arrive(1)
        ward.watcher.look()
        assert ward.unprocessed() == {"failed": 1}
    ward.watcher.look()
    assert ward.case(patient).prediction


def test_a_mended_fault_is_forgotten_though_nothing_is_watched(ward):
    unwatched = ward.folder.settings_file.read_text().partition("[watch]")[0]
    ward.folder.settings_file.write_text("not TOML")
    ward.watcher.look()
    assert "not valid TOML" in workload(ward.store).problem
    ward.folder.settings_file.write_text(unwatched)
    assert ward.folder.settings().watch is None
    ward.watcher.look()
    assert workload(ward.store).problem is None


def test_slides_do_not_stand_in_for_patients_unasked(ward):
    ward.list.write_text("MRN,slide\n1,a\n1,b\n")
    ward.watcher.look()
    assert "no patient column" in workload(ward.store).problem
    ward.set(columns__patient="MRN")
    ward.settle()
    assert len(ward.case("1").slides) == 2


def test_a_corrected_patient_id_withdraws_the_mistyped_ones_prediction(ward):
    (mistyped,) = ward.arrive(1)
    ward.rows = [("right", f"slide-of-{mistyped}")]
    ward.save_list()
    ward.settle()
    assert ward.case("right").prediction
    assert ward.case(mistyped).prediction is None


def test_a_file_is_not_hidden_by_its_namesake_in_another_folder(ward):
    for name in ("p1", "p2"):
        (ward.features / name).mkdir()
        ward.scan(f"{name}/HE")
    ward.list.write_text("patient,slide\np1,p1/HE\n")
    ward.settle()
    assert ward.table().query("reason == 'unlisted'")["slides"].tolist() == ["p2/HE.h5"]


def test_a_patient_table_a_slide_table_and_a_table_of_vectors(tmp_path, newcomers):
    vectors = pd.DataFrame([tiles.mean(axis=0) for _, tiles in newcomers]).add_prefix("f")
    vectors["slide"] = [f"s{number + 1}" for number in vectors.index]
    cases = vectors[["slide"]].assign(
        label=[label for label, _ in newcomers], site=np.resize(["North", "South"], len(vectors))
    )
    study = sitecal.simulate(cases[3:], vectors, tmp_path / "study", settings=QUICK)
    ward = Ward(study.sites["North"], tmp_path, ())
    vectors[:3].to_csv(tmp_path / "vectors.csv", index=False)
    (tmp_path / "slides.csv").write_text("PATIENT;FILENAME\n007;s1.h5\n7;s2.h5\n")
    ward.list.write_text("PATIENT,site\n007,North\n7,south\nNA,\n")
    ward.set(watch__slides="../slides.csv", watch__features="../vectors.csv")
    ward.settle()
    assert [ward.case(name).arrival for name in ("007", "7", "NA")] == [1, None, None]
    assert ward.case("7").reason in ("no-guarantee", "out-of-domain")
    assert ward.unprocessed() == {"awaited": 1, "unlisted": 1}


def test_the_studys_own_patients_count_for_neither_drift_nor_audit(ward, cohort):
    ward.set(watch__cases="cases.parquet", watch__features=str(cohort[1]), watch__audit_share=1)
    ward.settle()
    splits = read_table(ward.folder.root / "splits.csv").set_index("patient")["split"]
    assert set(splits[ward.awaiting()]) == {"test"}
    assert standing(ward.store).monitored == (splits == "test").sum()
    shaped = ward.table().query("patient in @splits.index[@splits.isin(['train', 'tune'])]")
    assert set(shaped["decision"]) == {"refer"}


def test_renamed_copies_of_the_studys_slides_are_known_by_their_values(ward, cohort):
    cases = pd.read_parquet(ward.folder.root / "cases.parquet")
    splits = read_table(ward.folder.root / "splits.csv").set_index("patient")["split"]
    copies = {}
    for number, split in enumerate(("train", "calibrate", "test")):
        slide = cases["slide"][cases["patient"].map(splits) == split].iloc[0]
        (original,) = cohort[1].rglob(f"{slide}.h5")
        shutil.copy(original, ward.features / f"copy{number}.h5")
        copies[split] = f"new{number}"
        ward.rows.append((f"new{number}", f"copy{number}"))
    ward.save_list()
    ward.settle()
    assert [split for split, name in copies.items() if ward.case(name).arrival] == ["test"]
    assert ward.case(copies["train"]).reason in ("no-guarantee", "out-of-domain")
    table = pd.DataFrame(ward.rows, columns=["patient", "slide"])
    by_hand = predict(ward.folder, table, ward.features, columns=Columns())
    assert by_hand.shaped_the_model == (copies["train"],)


def test_patients_arrive_in_the_order_of_their_files_not_of_the_list(ward):
    for age, name in enumerate("abc"):
        ward.scan(name)
        os.utime(ward.features / f"{name}.h5", (1000 - age, 1000 - age))
    ward.list.write_text("patient,slide\na,a\nb,b\nc,c\n")
    ward.settle()
    assert [ward.case(name).arrival for name in "abc"] == [3, 2, 1]


def test_a_pass_reads_only_what_is_new(ward, monkeypatch):
    ward.arrive(30)
    looked_at, original = set(), FeatureFolder.fingerprint
    monkeypatch.setattr(
        FeatureFolder, "fingerprint", lambda own, name: looked_at.add(name) or original(own, name)
    )
    (new,) = ward.arrive(1)
    assert looked_at == {f"slide-of-{new}"}
    for name in ("read_listing", "open_features"):
        monkeypatch.setattr(inbox, name, None)
    with ward.compute:
        ward.settle()


def test_the_model_is_used_only_under_the_lock(ward, monkeypatch):
    held = {}
    for name in ("gather_patients", "score_patients"):

        def noting(*given, name=name, original=getattr(scoring, name), **options):  # noqa: B008
            held[name] = ward.compute.locked()
            return original(*given, **options)

        monkeypatch.setattr(scoring, name, noting)
    ward.arrive(1)
    assert held == {"gather_patients": False, "score_patients": True}


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_the_loop_outlasts_errors_and_logs_no_patient(ward, caplog):
    caplog.set_level(logging.DEBUG, "sitecal_client")
    ward.scan("secret-slide")
    ward.list.write_text("secret-patient,secret-slide\n")
    stop = threading.Event()
    thread = threading.Thread(target=watch, args=(ward.folder, stop, ward.compute))
    thread.start()
    try:
        wait_until(lambda: "slide column" in (workload(ward.store).problem or ""))
        assert workload(ward.store).last_success is None
        ward.list.write_text("patient,slide\nsecret-patient,secret-slide\n")
        wait_until(lambda: standing(ward.store).monitored == 1)
    finally:
        stop.set()
        thread.join()
    assert workload(ward.store).problem is None
    assert "new cases failed" in caplog.text
    assert "secret" not in caplog.text


@pytest.mark.parametrize("lacks", ["releases", "watch"])
def test_it_idles_without_a_release_or_anything_to_watch(ward, simulation, tmp_path, lacks):
    folder = SiteFolder(shutil.copytree(simulation.sites["North"], tmp_path / "idle"))
    if lacks == "releases":
        shutil.copy(ward.folder.settings_file, folder.settings_file)
        shutil.rmtree(folder.releases)
    before = set(folder.root.iterdir())
    Watcher(folder, threading.Event(), threading.Lock()).look()
    assert set(folder.root.iterdir()) == before


def test_metrics_have_their_names_and_nothing_of_a_patient(ward):
    ward.set(watch__audit_share=0.5)
    ward.scan("stray")
    ward.arrive(20)
    registry = CollectorRegistry()
    registry.register(DailyCollector(ward.folder))

    def value(name, **labels):
        return registry.get_sample_value(f"sitecal_{name}", labels)

    by_hand = predict(ward.folder, ward.list, ward.features, columns=Columns()).table
    for decision, count in by_hand["decision"].value_counts().items():
        assert value("predictions", decision=decision) == count
    assert value("unprocessed_slides", cause="unlisted") == 1
    assert value("tiles_scored_total") >= 20 * 20
    assert value("audits_pending") == len(ward.awaiting()) > 0
    assert value("drift_statistic") == standing(ward.store).drift_statistic
    assert value("watch_last_success_timestamp_seconds") == pytest.approx(time.time(), abs=3600)
    assert (value("drift_alarm"), value("guarantee_holds")) == (0, 1)
    ward.drift_until_the_alarm()
    assert (value("drift_alarm"), value("guarantee_holds")) == (1, 0)
    assert b"new-0" not in generate_latest(registry)
