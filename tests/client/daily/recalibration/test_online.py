from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest

from sitecal_client.adaptation import layout
from sitecal_client.bags.features import open_features
from sitecal_client.cases.cohort import build_cohort
from sitecal_client.cases.columns import Columns
from sitecal_client.cases.splits import keyed_uniform
from sitecal_client.cases.table import read_cases
from sitecal_client.daily.audit import audit_figures
from sitecal_client.daily.drift import drift_chart
from sitecal_client.daily.recalibration import pruning
from sitecal_client.daily.recalibration import recalibrate as recalibration
from sitecal_client.daily.status import standing, workload
from sitecal_client.patients import gather_patients
from sitecal_client.release.basis import load_basis
from sitecal_client.release.manifest import CERTIFICATE, release_names
from sitecal_client.release.predict import predict
from sitecal_client.release.release import adopt_if_successor
from sitecal_client.release.scoring import score_patients
from sitecal_shared.conformal.calibration import conformalize
from sitecal_shared.conformal.drift import DriftMonitor
from tests.client.adaptation.world import NEW_STYLE
from tests.client.daily.clinic import ALPHA, Clinic, patients, study_with_clinic
from tests.client.worklist.scenes import worklist
from tests.small_study import quick_study

SCANNER = 2 * NEW_STYLE


@pytest.fixture(scope="module")
def plain_site(tmp_path_factory):
    return study_with_clinic(tmp_path_factory.mktemp("plain"), 0, "auto")


@pytest.fixture(scope="module")
def styled_site(tmp_path_factory):
    return study_with_clinic(tmp_path_factory.mktemp("styled"), SCANNER, "class")


@pytest.fixture
def plain(plain_site, tmp_path):
    return Clinic(plain_site, tmp_path, 0)


@pytest.fixture
def styled(styled_site, tmp_path):
    return Clinic(styled_site, tmp_path, SCANNER)


@pytest.fixture
def online(styled, monkeypatch):
    """With a guard that trusts any move on a few patients, so that each batch is an update."""
    monkeypatch.setattr("sitecal_shared.guard.SUFFICIENT_CHANCE", 0)
    monkeypatch.setattr(
        "sitecal_client.daily.recalibration.readapting.far_move", lambda *predictions: None
    )
    styled.site("recalibrate", "--mode", "online")
    return styled


def scored(clinic, release, cases, vectors, folder):
    study = release.manifest.study
    cohort = build_cohort(read_cases(cases), study)
    found = gather_patients(
        cohort, open_features(vectors), clinic.folder.settings(), store_folder=folder / "bags"
    )
    rows = np.arange(len(cohort))
    return score_patients(release.pipeline, study, found, rows, clinic.folder.split_key())


def class_coverage(decisions, labels):
    held = decisions.sets[np.arange(len(labels)), labels]
    return np.array([held[decisions.passed & (labels == label)].mean() for label in (0, 1)])


def outcome(clinic, count, folder, *, gate=True):
    """The current release's coverage, and the share that it reports."""
    later = patients("later", count, clinic.style, np.random.default_rng(3))
    scores = scored(clinic, clinic.release, *later, folder)
    if not gate:
        scores = replace(scores, ood=0 * scores.ood)
    decisions = clinic.release.manifest.calibration.predict(scores)
    held = decisions.sets[np.arange(count), scores.labels]
    return held[decisions.passed].mean(), decisions.reported.mean()


@pytest.mark.parametrize("mode", ["frozen", "online"])
def test_coverage_holds_in_both_modes_and_not_without_calibrating_again(styled, mode, tmp_path):
    before = styled.release
    styled.arrive(96)
    assert styled.release.name == before.name
    styled.site("recalibrate", "--adapt", "--mode", mode)
    if mode == "online":
        styled.arrive(32)
    after = styled.release
    manifest, floors = after.manifest, after.manifest.floors_at(ALPHA)
    assert after.pipeline.adapter
    assert bool(manifest.updates) == (mode == "online")

    def calibrated(scores):
        return conformalize(scores, manifest.study, floors, manifest.calibration.tuning)

    # The release is this very rule, on its calibration patients as its own pipeline scores them.
    settings = styled.folder.settings()
    own = (styled.folder.root / path for path in (settings.cases, settings.features))
    cases, features = own
    cases = pd.read_parquet(cases)
    cases = cases[cases["patient"].isin(styled.calibrated_on())]
    again = calibrated(scored(styled, after, cases, features, tmp_path))
    np.testing.assert_allclose(again.thresholds, manifest.calibration.thresholds, atol=1e-5)

    # So other draws of those patients tell its coverage.
    rng = np.random.default_rng(4)
    population = patients("all", 6000, styled.style, rng)
    old, new = (scored(styled, release, *population, tmp_path) for release in (before, after))
    kept, stale = [], []
    for _ in range(500):
        rows = rng.permutation(6000)
        own, test = rows[:200], new.take(rows[200:1200])
        for found, scores in ((kept, new), (stale, old)):
            found.append(class_coverage(calibrated(scores.take(own)).predict(test), test.labels))
    assert all(0.945 <= coverage <= 0.975 for coverage in np.mean(kept, axis=0))
    assert np.mean(stale, axis=0).min() < 0.9


def test_adapting_after_an_alarm_restores_coverage_and_reports_more(plain, tmp_path):
    first = plain.release
    plain.arrive(100)
    assert not standing(plain.store).alarm
    plain.style = SCANNER
    broken, _ = outcome(plain, 4000, tmp_path, gate=False)
    plain.arrive(200)
    alarm = standing(plain.store).alarm
    assert 100 < alarm.arrival < 250
    assert "add --adapt" in plain.site("status")
    assert "needs" in plain.site("recalibrate", "--adapt", fails=True)
    run = plain.arrive(60)
    plain.diagnose(run, consecutive=True)

    plain.site("recalibrate")
    alone = plain.release
    covered_alone, reported_alone = outcome(plain, 4000, tmp_path)
    plain.site("releases", "--use", first.name)
    assert "first adapted on" in plain.site("recalibrate", "--adapt")
    covered, reported = outcome(plain, 4000, tmp_path)
    assert broken < 0.8
    assert min(covered, covered_alone) > 0.9  # one calibration on 60 patients
    assert reported > reported_alone + 0.1

    judges = set(run) - plain.calibrated_on()
    assert plain.calibrated_on() < set(run)
    assert plain.adapted_on() == set(list(plain.truth)[alarm.arrival : 300]) | judges
    assert "report" in {plain.case(name).decision for name in plain.arrive(10)}
    adopt_if_successor(plain.folder, first.manifest)
    assert plain.release.pipeline.adapter
    plain.site("releases", "--use", alone.name)
    assert not plain.release.pipeline.adapter


def test_labelled_patients_adapt_and_never_calibrate(styled):
    styled.set(watch__audit_share=1)
    names = styled.arrive(20)
    styled.diagnose(names)
    assert "There are 0" in styled.site("recalibrate", "--adapt", fails=True)
    assert "only 20 audited" in styled.site("recalibrate", "--adapt", "--labelled", 21, fails=True)
    styled.site("recalibrate", "--adapt", "--labelled", 16)
    assert styled.adapted_on() == set(names[:16])
    assert styled.calibrated_on() & set(names) == set(names[16:])
    assert "already rests on every patient" in styled.site("recalibrate", fails=True)


def test_the_guard_keeps_a_pipeline_that_adapting_would_not_help(plain):
    first = plain.release.manifest
    plain.set(watch__audit_share=0.3)
    plain.arrive(20)
    plain.diagnose(plain.awaiting())
    assert "The guard kept the pipeline" in plain.site("recalibrate", "--adapt")
    assert plain.release.manifest.pipeline_sha256 == first.pipeline_sha256
    assert len(list(plain.folder.pipelines.iterdir())) == 1


def test_an_update_never_sees_whom_it_predicts_or_calibrates_on(online, monkeypatch):
    monkeypatch.setattr(pruning, "UPDATES_KEPT", 2)
    online.set(watch__audit_share=0.25)
    first, names, audited = online.release, [], set()
    for _ in range(4):
        release, seen = online.release, online.adapted_on()
        batch = online.arrive(32)
        assert seen.isdisjoint(batch)
        assert online.adapted_on().isdisjoint(online.calibrated_on() | set(online.awaiting()))
        assert audited <= online.calibrated_on()
        audited |= set(online.awaiting())
        online.diagnose(online.awaiting())
        assert {online.case(name).prediction.release for name in batch} == {release.name}
        names += batch
    assert online.adapted_on() == set(names) - audited
    assert "Online: 4 update(s); 0 of the next 32" in online.site("status")
    certificate = (online.folder.releases / online.release.name / CERTIFICATE).read_text()
    assert "still needs new patients to be like" in " ".join(certificate.split())

    # One monitor and one audit, as if nothing had been updated.
    monitor = DriftMonitor(load_basis(online.folder, first.name).scores.ood)
    noises = keyed_uniform(online.folder.split_key(), names, "drift")
    for name, noise in zip(names, noises, strict=True):
        monitor.observe(online.case(name).prediction.ood_score, noise)
    assert drift_chart(online.store, first.name)[-1].statistic == pytest.approx(monitor.statistic)
    assert [found.diagnosed for found in audit_figures(online.store)] == [len(audited)]

    stored = {
        kind: len(list((online.folder.root / kind).glob("[0-9a-f]" * 16 + "*")))
        for kind in ("releases", "calibrations", "pipelines", "usage")
    }
    assert stored == {"releases": 4, "calibrations": 4, "pipelines": 3, "usage": 3}
    with worklist(online.folder) as site:
        shown = site.program().get("/adaptation").json()
        assert [point["arrival"] for point in shown["stream"]] == [32, 64, 96, 128]
        assert shown["stream"][-1]["accuracy"]["total"] > 0
        assert shown["variance"]["adapted"] > 0
        assert "<svg" in site.person().get("/adaptation").text
        assert "no longer kept" in site.person().get(f"/cases/{online.case(names[40]).id}").text


def test_no_guarantee_covers_a_patient_whom_the_adapter_saw(online):
    seen = online.arrive(32)[0]
    renamed = pd.DataFrame({"patient": ["another id"], "slide": [seen]})
    by_hand = predict(online.folder, renamed, online.features, columns=Columns())
    assert by_hand.shaped_the_model == ("another id",)
    online.vectors.loc[0, "f0"] += 0.01
    online.arrive(1)
    assert online.case(seen).prediction.reason == "no-guarantee"


def test_an_alarm_stops_the_updates(online):
    online.arrive(32)
    updated = online.release.name
    online.style = 2 * SCANNER
    online.arrive(100)
    assert online.release.name == updated
    assert "paused" in online.site("status")


@pytest.mark.parametrize("step", ["freeze", "reissue", "make_current"])
def test_a_crash_in_an_update_leaves_the_last_release_at_work(online, monkeypatch, step):
    first = online.release.name

    def killed(*arguments, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(recalibration, step, killed)
        patched.setattr(
            "sitecal_client.daily.recalibration.online.remove_old_updates", lambda folder: None
        )
        with pytest.raises(KeyboardInterrupt):
            online.arrive(32)
    online.restart()
    assert "cut short" in online.site("status")
    assert {online.case(name).prediction.release for name in online.arrive(5)} == {first}
    online.arrive(27)
    assert online.release.manifest.updates == 1
    assert len(list(online.folder.pipelines.iterdir())) == len(release_names(online.folder)) - 1


def test_an_update_waits_for_the_calibration_patients_features(online, tmp_path):
    first, own = online.release.name, online.folder.root / online.folder.settings().features
    vectors, gone = pd.read_parquet(own), min(online.calibrated_on())
    vectors[vectors["slide"] != gone].to_parquet(tmp_path / "fewer.parquet")
    online.set(features=str(tmp_path / "fewer.parquet"))
    online.arrive(32)
    assert (online.release.name, workload(online.store).problem) == (first, None)
    assert f"1 of them cannot be read: '{gone}'" in online.site("status")
    assert len(list(online.folder.pipelines.iterdir())) == 1
    online.set(features=str(own))
    online.rows.clear()  # the list may roll
    online.arrive(32)
    assert len(online.adapted_on()) == 64


def test_forgetting_in_online_mode(online):
    names, calibrated = online.arrive(32), min(online.calibrated_on())
    assert "makes one without them" in online.site("forget", names[0])
    assert "It is deleted" in online.site("forget", calibrated)
    assert standing(online.store).monitored == 32
    online.arrive(32)
    assert online.release.manifest.updates == 2
    assert len(online.adapted_on()) == 63
    for path in online.folder.root.rglob("*.parquet"):
        held = pd.read_parquet(path).to_csv()
        assert names[0] not in held
        assert calibrated not in held


def test_online_mode_needs_a_distance_that_updates_leave_alone():
    with pytest.raises(ValueError, match="mahalanobis"):
        quick_study(adaptation__mode="online", calibration__ood_score="probability")


def test_the_site_sees_its_own_figures(styled, tmp_path, monkeypatch):
    styled.arrive(1)
    assert "over 64 patients" in styled.site("adaptation")
    styled.set(watch__audit_share=0.5)
    styled.arrive(40)
    assert "Mean entropy" not in styled.site("adaptation")  # half are hidden
    styled.diagnose(styled.awaiting())
    styled.arrive(200)  # about half await an audit, and the guard needs the rest
    styled.site("recalibrate", "--adapt")
    shown = styled.site("adaptation")
    assert "Mean entropy" in shown
    assert "unadapted, and" in shown
    monkeypatch.setattr(layout, "find_spec", lambda name: None)
    assert "sitecal[umap]" in styled.site("adaptation", "--umap", tmp_path / "u.svg", fails=True)


@pytest.mark.skipif(not find_spec("umap"), reason="umap-learn is optional")
def test_umap_before_and_after(online, tmp_path):
    online.arrive(64)
    online.site("adaptation", "--umap", tmp_path / "umap.svg")
    assert "Latest arrivals" in (tmp_path / "umap.svg").read_text()
