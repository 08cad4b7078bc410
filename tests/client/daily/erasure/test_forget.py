import shutil
import struct
import threading
import time

import h5py
import pandas as pd
import pytest

import sitecal
from sitecal_client.cases.columns import Columns
from sitecal_client.daily import scoring
from sitecal_client.daily.erasure import forget as forgetting
from sitecal_client.daily.erasure.forget import forget
from sitecal_client.daily.forgotten import Forgotten
from sitecal_client.daily.recalibration.recalibrate import recalibrate
from sitecal_client.daily.status import standing
from sitecal_client.embedding.bag_file import read_record
from sitecal_client.embedding.writing import BagWriter
from sitecal_client.release.basis import load_basis
from sitecal_client.release.manifest import current_name, load_manifest, release_names
from sitecal_client.release.predict import predict
from sitecal_client.release.usage import read_usage
from sitecal_server.asking import SitesFailed
from sitecal_server.rounds.study import run_study
from sitecal_shared.errors import SitecalError
from tests.client.daily.ward import Ward
from tests.client.worklist.scenes import worklist
from tests.small_study import QUICK, direct_link, propose, read_table


def traces(folder, *secrets):
    """The files that hold any of these, in their bytes or, being compressed, in their cells."""
    found = set()
    for path in filter(lambda path: path.is_file(), folder.root.rglob("*")):
        content = bytes(path) + path.read_bytes()
        if path.suffix == ".parquet":
            content += pd.read_parquet(path).to_csv().encode()
        for secret in secrets:
            if any(form in content for form in spellings(secret)):
                found.add(path.relative_to(folder.root).parts[0])
    return found


def spellings(secret):
    if isinstance(secret, str | bytes):
        return [secret.encode() if isinstance(secret, str) else secret]
    return [repr(secret).encode(), struct.pack("<d", secret), struct.pack(">d", secret)]


def of_split(ward, split):
    return read_table(ward.folder.root / "splits.csv").query("split == @split")["patient"].iloc[0]


def test_a_watched_patient_leaves_no_byte_and_is_not_read_again(ward):
    ward.set(watch__audit_share=1)
    patient = ward.arrive(60)[7]
    for slide in ("withdrawn-block", "late-block", f"{patient}_never-listed"):
        ward.scan(slide)
    for slide in ("withdrawn-block", "late-block"):
        ward.rows[60:] = [(patient, slide)]
        ward.save_list()
        ward.settle()
    with worklist(ward.folder) as site:
        person, page = site.person("pathologist"), f"/cases/{ward.case(patient).id}"
        assert patient in person.get(page).text
        assert patient in person.get(f"{page}/attention", params={"slide": "late-block"}).text
        assert patient in person.get("/cases.csv", params={"search": patient}).text
        given = {"patient": patient, "diagnosis": ward.truth[patient]}
        assert person.submit("/diagnoses", given).status_code == 303
    ward.diagnose(ward.truth)
    old = recalibrate(ward.store).name
    ward.arrive(5)
    drift = standing(ward.store).drift_statistic
    ward.folder.last_error.write_text("Slide 'late-block' is cut off.")
    (ward.folder.root / ".killed.part").write_text(patient)
    (ward.folder.root / ".predict-killed" / "bags").mkdir(parents=True)
    secrets = (
        patient,
        "withdrawn-block",
        "late-block",
        *(m.ood_score for m in ward.history(patient)),
    )
    assert traces(ward.folder, *secrets) >= {"calibrations", "daily.db-wal", "last-error.txt"}

    erasure = forget(ward.store, patient)
    assert traces(ward.folder, *secrets) == set()
    assert not list(ward.folder.root.glob(".*"))
    assert erasure.replaced == {old: current_name(ward.folder)}
    assert {ward.list, ward.features} <= set(erasure.untouched)
    assert patient in ward.list.read_text()
    assert standing(ward.store).drift_statistic == drift

    ward.scan("a-slide-that-came-afterwards")
    ward.rows.append((patient, "a-slide-that-came-afterwards"))
    ward.arrive(1)
    by_hand = predict(ward.folder, ward.list, ward.features, columns=Columns())
    assert (by_hand.forgotten, len(by_hand.table)) == (1, 65)
    ward.rows = [row for row in ward.rows if row[0] != patient]
    ward.restart()
    ward.arrive(1)
    assert traces(ward.folder, *secrets, "came-afterwards") == set()
    assert (len(ward.table()), ward.unprocessed()) == (66, {})


@pytest.mark.parametrize("split", ["train", "tune", "calibrate", "test"])
def test_a_study_patient_leaves_no_byte_even_after_the_next_study(ward, cohort, tmp_path, split):
    patient, old = of_split(ward, split), current_name(ward.folder)
    assert traces(ward.folder, patient) >= {"studies", "usage", "splits.csv", "cases.parquet"}
    erasure = forget(ward.store, patient)
    assert traces(ward.folder, patient) == set()
    assert not list(ward.folder.bags.iterdir())
    assert [model.how for model in erasure.shaped] == {"train": ["trained"], "tune": ["tuned"]}.get(
        split, []
    )
    assert list(erasure.replaced) == [old] * (split == "calibrate")
    assert len(read_table(ward.folder.root / "splits.csv")) == 109

    read_table(cohort[0]).query("site == 'North'").to_csv(tmp_path / "own.csv", index=False)
    ward.set(cases="../own.csv")
    run_study(direct_link({"North": ward.folder}), propose({"North": ward.folder}, seed=3))
    assert len(release_names(ward.folder)) == 2
    assert traces(ward.folder, patient) == set()


def test_no_release_keeps_a_threshold_or_gate_that_was_their_score(ward):
    first = load_manifest(ward.folder)
    recalibrate(ward.store, alpha=0.2)
    basis = load_basis(ward.folder, first.name)
    own = 1 - basis.scores.probabilities[range(len(basis)), basis.scores.labels]
    threshold = next(value for value in first.calibration.thresholds[0] if value in own)
    for value, values in ((threshold, own), (first.calibration.gate.cutoff, basis.scores.ood)):
        assert "releases" in traces(ward.folder, value)
        assert len(forget(ward.store, basis.patients[values == value][0]).replaced) == 2
        assert traces(ward.folder, value) == set()
    assert load_manifest(ward.folder).calibration.settings.alpha == 0.2


@pytest.fixture(scope="module")
def gated(cohort, tmp_path_factory):
    """A site with enough tuning patients to freeze a gate, and a slide without features."""
    cases = read_table(cohort[0]).query("site == 'North'")
    cases["split"] = ["tune" if int(name[-4:]) < 25 else "" for name in cases["patient"]]
    absent = cases.drop_duplicates("patient")[:25].assign(slide=lambda rows: rows["slide"] + "x")
    out = tmp_path_factory.mktemp("gated") / "out"
    return sitecal.simulate(pd.concat([cases, absent]), cohort[1], out, settings=QUICK)


def test_a_frozen_gate_goes_with_the_tuning_patient_who_set_it(gated, newcomers, tmp_path):
    ward = Ward(gated.sites["North"], tmp_path, newcomers)
    ward.set(watch__audit_share=1)
    ward.diagnose(ward.arrive(5))
    old = load_manifest(ward.folder)
    usage = read_usage(ward.folder.usage(old.pipeline_sha256))
    (patient,) = usage.index[usage["set_gate"]]
    assert {"pipelines", "releases"} <= traces(ward.folder, old.calibration.gate.cutoff)
    assert forget(ward.store, patient).shaped[0].how == "tuned"
    assert traces(ward.folder, patient, old.calibration.gate.cutoff) == set()
    assert load_manifest(ward.folder).calibration.gate.source == "calibration"
    shutil.rmtree(ward.features)
    assert load_basis(ward.folder, recalibrate(ward.store).name).audited.sum() == 5


def test_a_frozen_gate_serves_recalibration_until_an_alarm(gated, newcomers, tmp_path):
    ward = Ward(gated.sites["North"], tmp_path, newcomers)
    ward.set(watch__audit_share=1)
    ward.diagnose(ward.arrive(5))
    assert recalibrate(ward.store).manifest.calibration.gate.source == "tuning"
    ward.drift_until_the_alarm()
    ward.drift(39)
    ward.diagnose(ward.truth)
    assert recalibrate(ward.store).manifest.calibration.gate.source == "calibration"


def test_forgetting_clears_no_alarm(ward):
    ward.drift_until_the_alarm()
    assert forget(ward.store, of_split(ward, "calibrate")).replaced
    forget(ward.store, list(ward.truth)[standing(ward.store).alarm.arrival - 1])
    assert standing(ward.store).release.suspended


def test_a_mistyped_id_erases_nothing(ward):
    with pytest.raises(SitecalError, match="knows no patient"):
        forget(ward.store, of_split(ward, "train").upper())
    assert list(ward.folder.bags.iterdir())


@pytest.mark.parametrize("step", ["withdraw_releases", "erase_copies", "_erase_from_database"])
def test_an_erasure_that_was_cut_short_completes(ward, monkeypatch, step):
    ward.set(watch__audit_share=1)
    patient = ward.arrive(3)[0]
    ward.diagnose(ward.truth)
    recalibrate(ward.store)
    with monkeypatch.context() as patched, pytest.raises(TypeError):
        patched.setattr(forgetting, step, None)
        forget(ward.store, patient)
    forget(ward.store, patient)
    assert traces(ward.folder, patient) == set()
    assert standing(ward.store).release.holds


def test_a_patient_forgotten_while_being_scored_is_not_stored(ward, monkeypatch):
    def forgetting_first(*given, original=scoring.score_patients):
        forget(ward.store, "new-0001")
        return original(*given)

    with monkeypatch.context() as patched:
        patched.setattr(scoring, "score_patients", forgetting_first)
        ward.arrive(3)
    ward.settle()
    assert list(ward.table()["arrival"]) == [1, 2]
    assert traces(ward.folder, "new-0001") == set()


def test_a_study_in_progress_stops_and_writes_the_patient_nowhere(ward):
    patient, folders = of_split(ward, "calibrate"), {"North": ward.folder}
    proposal, erasures = propose(folders, seed=3), []
    erasing = threading.Thread(target=lambda: erasures.append(forget(ward.store, patient)))

    def progress(doing, done):
        if done > 0.3 and not erasures:
            erasing.start()
            erasing.join()

    with pytest.raises(SitesFailed):
        run_study(direct_link(folders), proposal, progress=progress)
    assert erasures[0].stopped_studies == (proposal.id,)
    assert "has been forgotten" in ward.folder.last_error.read_text()
    assert traces(ward.folder, patient) == set()


@pytest.mark.parametrize("watched", [True, False])
def test_the_bags_and_thumbnails_that_a_site_made_leave_no_byte(lab, watched):
    [other], patient = lab.arrive(1), "withdrawn-patient"
    others = lab.kept("*.*")
    lab.scan("withdrawn-block")
    if watched:
        lab.receive(patient, lab.features / "withdrawn-block.svs")
        lab.settle()
    else:
        table = pd.DataFrame({"patient": [patient], "slide": ["withdrawn-block"]})
        predict(lab.folder, table, lab.features, columns=Columns())
    bag, mask = sorted(set(lab.kept("*.*")) - set(others), key=lambda path: path.suffix)
    shutil.copy(bag, bag.with_name(".killed.part"))
    with h5py.File(bag) as file:
        pieces = file["features"][0].tobytes(), file["thumbnail"][:].tobytes(), mask.read_bytes()
    secrets = patient, "withdrawn-block", read_record(bag).fingerprint, *pieces
    assert all("embedded" in traces(lab.folder, secret) for secret in secrets[1:])

    forget(lab.store, patient)
    lab.settle()
    assert traces(lab.folder, *secrets) == set()
    assert lab.kept("*.*") == others and lab.case(other).prediction


def test_a_patient_who_is_forgotten_while_being_embedded_leaves_no_bag(lab, monkeypatch):
    add, left = BagWriter.add, []

    def erase():
        forget(lab.store, "new-0000")
        left.append(traces(lab.folder, "slide-of-new-0000"))

    def add_while_erasing(*given):
        if not erasing.ident:
            erasing.start()
            while erasing.is_alive() and not Forgotten(lab.folder).hashes:
                time.sleep(0.01)
        add(*given)

    erasing = threading.Thread(target=erase)
    monkeypatch.setattr(BagWriter, "add", add_while_erasing)
    _, other = lab.arrive(2)
    erasing.join()
    lab.settle()
    assert left == [set()] and len(lab.kept()) == 1 and lab.case(other).prediction
