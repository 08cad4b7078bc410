import shutil

import numpy as np
import pytest

from sitecal_client.cases.columns import Columns
from sitecal_client.cases.splits import keyed_uniform
from sitecal_client.daily.drift import drift_chart
from sitecal_client.daily.recalibration.recalibrate import recalibrate
from sitecal_client.daily.releases import list_releases, use_release
from sitecal_client.daily.status import standing
from sitecal_client.release.basis import load_basis
from sitecal_client.release.manifest import current_name, load_manifest, release_names
from sitecal_client.release.predict import predict
from sitecal_client.release.usage import read_usage
from sitecal_server.rounds.study import run_study
from sitecal_shared.conformal.drift import DriftMonitor
from sitecal_shared.errors import SitecalError
from tests.client.daily.ward import Ward
from tests.small_study import direct_link, propose


def by_hand(ward, **options):
    return predict(ward.folder, ward.list, ward.features, columns=Columns(), **options)


def calibrated_on(ward):
    return set(load_basis(ward.folder, current_name(ward.folder)).patients)


def another_study(ward, **changes):
    before, folders = set(release_names(ward.folder)), {"North": ward.folder}
    run_study(direct_link(folders), propose(folders, seed=5, **changes))
    (new,) = set(release_names(ward.folder)) - before
    return new


def test_the_monitor_is_the_same_across_passes_and_restarts(ward):
    names = []
    for _ in range(3):
        names += ward.arrive(8)
        ward.restart()
    release = current_name(ward.folder)
    monitor, expected = DriftMonitor(load_basis(ward.folder, release).scores.ood), []
    for name, noise in zip(
        names, keyed_uniform(ward.folder.split_key(), names, "drift"), strict=True
    ):
        monitor.observe(ward.case(name).prediction.ood_score, noise)
        expected.append(monitor.statistic)
    by_hand(ward)
    assert [point.statistic for point in drift_chart(ward.store, release)] == expected
    assert [point.step for point in drift_chart(ward.store, release, most=3)] == [8, 16, 24]


def test_audited_patients_extend_the_calibration_in_a_new_release(ward):
    first, studied = load_manifest(ward.folder), calibrated_on(ward)
    files = {path: path.read_bytes() for path in ward.folder.releases.glob("*/*")}
    with pytest.raises(SitecalError, match="already rests on every patient"):
        recalibrate(ward.store)
    ward.set(watch__audit_share=0.5)
    names = ward.arrive(60)
    audited = ward.awaiting()
    ward.diagnose(audited[:20] + audited[21:])
    new = recalibrate(ward.store).manifest
    assert calibrated_on(ward) == studied | set(audited[:20])
    assert (new.pipeline_sha256, new.parent) == (first.pipeline_sha256, first.name)
    assert all(path.read_bytes() == content for path, content in files.items())
    certificate = (ward.folder.releases / new.name / "calibration-certificate.txt").read_text()
    assert "and 20 audited" in " ".join(certificate.split())
    assert not any(b"new-0" in path.read_bytes() for path in ward.folder.releases.glob("*/*"))

    ward.set(watch__audit_share=0)
    (later,) = ward.arrive(1)
    assert ward.case(later).prediction.release == new.name
    assert {made.release for name in names for made in ward.history(name)} == {first.name}


def test_another_alpha_takes_the_right_rank_or_says_how_many_are_lacking(ward):
    with pytest.raises(SitecalError, match=r"alpha 0.01 needs \d+ more"):
        recalibrate(ward.store, alpha=0.01)
    with pytest.raises(SitecalError, match=r"(?s)--alpha.*0.1 for 90%"):
        recalibrate(ward.store, alpha=0.9)
    calibration = recalibrate(ward.store, alpha=0.25).manifest.calibration
    scores = load_basis(ward.folder, current_name(ward.folder)).scores
    kept = scores.take(calibration.gate.passes(scores.ood))
    own = np.sort(1 - kept.probabilities[np.arange(len(kept)), kept.labels])
    assert min(calibration.thresholds[0]) >= own[int(np.ceil(0.75 * (len(own) + 1))) - 1]
    assert "at least 75%" in calibration.guarantee.sentence


def test_an_alarm_suspends_every_release_until_later_patients_recalibrate(ward):
    first = current_name(ward.folder)
    ward.set(watch__audit_share=1)
    ward.diagnose(ward.arrive(20))
    second = recalibrate(ward.store).name
    ward.drift_until_the_alarm()
    alarm = standing(ward.store).alarm
    ward.diagnose(list(ward.truth)[: alarm.arrival])
    assert standing(ward.store).patients_needed == 9

    ward.set(watch__audit_share=0)
    ordinary = ward.arrive(5)
    assert "no-guarantee" in {ward.case(name).reason for name in ordinary}
    assert {ward.case(name).decision for name in ordinary} == {"refer"}
    for name in (first, second):
        assert use_release(ward.store, name).suspended
        assert set(by_hand(ward, release_name=name).table["decision"]) == {"refer"}
        with pytest.raises(SitecalError, match=r"9 more diagnosed .* after the drift alarm"):
            recalibrate(ward.store, alpha=0.1)

    ward.drift(40)
    after = list(ward.truth)[alarm.arrival :]
    ward.diagnose(after, consecutive=True)
    assert standing(ward.store).patients_needed == 0
    third = recalibrate(ward.store)
    assert calibrated_on(ward) == set(after)
    assert third.manifest.calibration.gate.source == "calibration"
    assert ["looser" in r.issue.origin for r in list_releases(ward.store)][::2] == [False, True]
    assert "report" in {ward.case(name).decision for name in ward.drift(20)}
    assert [release.holds for release in list_releases(ward.store)] == [False, False, True]
    assert use_release(ward.store, first).suspended


def test_a_few_patients_after_an_alarm_cannot_loosen_the_gate(ward):
    before = load_manifest(ward.folder).calibration.gate.cutoff
    ward.drift_until_the_alarm()
    # The new scanner is withdrawn, but its last patient is among the first to be diagnosed.
    ward.diagnose(ward.drift(1) + ward.arrive(14), consecutive=True)
    calibration = recalibrate(ward.store).manifest.calibration
    assert calibration.gate.cutoff == pytest.approx(before, rel=1e-3)
    assert "kept from before the drift alarm" in calibration.guarantee.notes[0]
    ward.diagnose(ward.arrive(24), consecutive=True)
    own = recalibrate(ward.store).manifest.calibration.gate
    assert own.source == "calibration"
    assert own.cutoff < load_basis(ward.folder, current_name(ward.folder)).scores.ood.max()


def test_patients_whom_the_old_gate_refuses_must_be_enough_for_a_new_one(ward):
    ward.drift_until_the_alarm()
    ward.diagnose(ward.arrive(12, lambda tiles: tiles + 5), consecutive=True)
    with pytest.raises(SitecalError, match="needs 27 more"):
        recalibrate(ward.store)


def test_a_new_study_takes_over_only_on_the_same_subject(ward):
    first = current_name(ward.folder)
    another_study(ward, name="Something else")
    assert current_name(ward.folder) == first
    assert another_study(ward) == current_name(ward.folder)


def test_a_new_study_clears_no_alarm_and_rescores_the_audited(ward):
    ward.set(watch__audit_share=1)
    ward.drift_until_the_alarm()
    ward.drift(40)
    ward.diagnose(ward.truth)
    after = list(ward.truth)[standing(ward.store).alarm.arrival :]
    assert another_study(ward) == current_name(ward.folder)
    assert not standing(ward.store).release.holds
    assert "suspended" in standing(ward.store).release.issue.origin

    (ward.features / f"slide-of-{after.pop()}.h5").unlink()
    basis = load_basis(ward.folder, recalibrate(ward.store).name)
    fresh = by_hand(ward).table.set_index("patient").loc[basis.patients]
    assert set(basis.patients) == set(after)
    np.testing.assert_allclose(basis.scores.probabilities, fresh.filter(like="p_"), atol=1e-5)
    labels = np.array(load_manifest(ward.folder).study.classes)[basis.scores.labels]
    assert list(labels) == [ward.truth[name] for name in basis.patients]


def test_an_audited_patient_who_then_trains_never_calibrates(ward, cohort, tmp_path):
    ward.set(watch__audit_share=1)
    names = ward.arrive(60)
    ward.diagnose(names)
    rows = "".join(f"{name},{slide},{ward.truth[name]}\n" for name, slide in ward.rows)
    (tmp_path / "grown.csv").write_text(f"patient,slide,label\n{rows}")
    ward.set(cases="../grown.csv", features=str(ward.features))
    another_study(ward)
    ward.diagnose(ward.arrive(5))
    usage = read_usage(ward.folder.usage(recalibrate(ward.store).manifest.pipeline_sha256))
    assert usage["shaped"].sum() > 20
    assert calibrated_on(ward) == set(ward.truth) - set(usage.index[usage["shaped"]])


def test_s1_a_site_too_small_to_calibrate_earns_its_guarantee(simulation, newcomers, tmp_path):
    ward = Ward(simulation.sites["Outpost"], tmp_path, newcomers)
    ward.set(watch__audit_share=1)
    needed = standing(ward.store).patients_needed
    assert needed == 9 - len(calibrated_on(ward))
    ward.diagnose(ward.arrive(needed - 1))
    with pytest.raises(SitecalError, match="needs 1 more"):
        recalibrate(ward.store)
    ward.diagnose(ward.arrive(1))
    assert recalibrate(ward.store).manifest.calibration.guarantee.holds


def test_a_damaged_release_cannot_be_returned_to(ward):
    first = current_name(ward.folder)
    second = recalibrate(ward.store, alpha=0.2).name
    shutil.copy(ward.folder.releases / second / "manifest.json", ward.folder.releases / first)
    with pytest.raises(SitecalError, match="changed since it was frozen"):
        use_release(ward.store, first)
    assert current_name(ward.folder) == second
