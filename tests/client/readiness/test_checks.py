import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from sitecal_client.bags.features import open_features
from sitecal_client.bags.store import pack
from sitecal_client.ledger import Disclosure, Ledger
from sitecal_client.training import hardware
from sitecal_shared.errors import SitecalError
from tests.client.bags.files import tiles, write_h5, write_trident
from tests.client.readiness.sites import findings, make_site, study_file, with_status
from tests.small_study import set_settings

RECORD = {"encoder": "uni", "pooling": "cls", "tile_um": 128, "stain_normalisation": "none"}


@pytest.fixture
def site(tmp_path):
    return make_site(tmp_path, ["A", "B"] * 15)


def snapshot(root):
    return {path: path.stat().st_mtime_ns for path in root.rglob("*")}


def check_command(*arguments):
    command = [sys.executable, "-m", "sitecal", "site", "check", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_sound_site_passes_and_another_studys_store_is_left_alone(site, tmp_path):
    set_settings(site, extraction=RECORD)
    pack(open_features(tmp_path / "features"), ["p000-s"], site.bags)
    before = snapshot(tmp_path)
    found = findings(site)
    assert snapshot(tmp_path) == before
    assert not with_status(found, "failed")
    assert with_status(found, "warning") - {"GPU"} == {"Connection"}
    assert "30 patients with 30 slides: 15 A, 15 B" in found["Case table"].text


def test_a_group_that_no_column_gives_is_named_with_its_cure(tmp_path):
    site = make_site(tmp_path, ["A", "B"] * 15, Geschlecht=["F", "M", ""] * 10)
    study = study_file(tmp_path, groups={"sex": ["female", "male"]})
    found = findings(site, study)["Case table"]
    assert found.status == "warning"
    assert found.text.endswith('[columns.groups]\n  sex = "your column"')
    set_settings(site, columns__groups={"sex": "Geschlecht"})
    assert findings(site, study)["Case table"].status == "ok"


def test_a_sites_own_words_get_a_cure_that_a_site_can_follow(tmp_path):
    site = make_site(tmp_path, ["A", "papillär"] * 15)
    text = findings(site, study_file(tmp_path))["Case table"].text
    assert '[words] in site.toml (in the form "papillär" = "WHAT IT MEANS")' in text
    assert "--set" not in text


def test_many_classes_that_a_site_lacks_are_named_briefly(site, tmp_path):
    found = findings(site, study_file(tmp_path, classes=[*(f"C{n}" for n in range(44)), "A", "B"]))
    assert found["Case table"].text.endswith(
        "15 A, 15 B. It has no C0, C1, C2, C3, C4 and 39 more."
    )
    names = [row[0] for row in found["Guarantee"].table[1:]]
    assert names == ["Overall", "A", "B", "Each of 44 others"]


def test_t7_a_copy_under_another_patient_is_named(site, tmp_path):
    shutil.copy(tmp_path / "features/p001-s.h5", tmp_path / "features/p002-s.h5")
    found = findings(site)["Features"]
    assert found.status == "failed" and "p001-s and p002-s" in found.text


def test_t6_t8_one_run_names_every_fault(site, tmp_path):
    features = tmp_path / "features"
    (features / "p001-s.h5").unlink()
    write_h5(features / "p002-s.h5", np.full((3, 8), np.nan))
    write_h5(features / "p003-s.h5", tiles(width=9))
    (features / "p004-s.h5").write_bytes(b"cut off")
    write_trident(features / "p005-s.h5", tiles(), encoder="conch_v1")
    site.identity.chmod(0o644)
    for _ in range(2):
        Ledger(site.ledger).append(Disclosure.of(b"", what="A sum"))
    site.ledger.write_text(site.ledger.read_text().replace("A sum", "A hum", 1))

    found = findings(site, study_file(tmp_path, classes=["A", "C"]))
    faulty = {"Case table", "Features", "Extraction", "Secrets", "Ledger"}
    assert with_status(found, "failed") == faulty
    assert all(f"'p00{number}-s'" in found["Features"].text for number in (1, 2, 3, 4))
    assert "label 'B'" in found["Case table"].text
    assert "chmod 600" in found["Secrets"].text
    assert found["Guarantee"].text == "Mend the case table first."


def test_a_fault_in_the_settings_is_reported_once_and_the_machine_is_still_checked(site):
    set_settings(site, polcy=1)
    found = findings(site)
    assert with_status(found, "failed") == {"Settings"}
    assert "polcy: unknown key" in found["Settings"].text
    assert {"Secrets", "Ledger"} <= with_status(found, "ok")


def test_missing_features_and_a_lost_key_are_each_reported_once(site, tmp_path):
    site.split_key_file.unlink()
    assert findings(site)["Guarantee"].text == "Mend the split key first."
    shutil.rmtree(tmp_path / "features")
    assert with_status(findings(site), "failed") == {"Features", "Secrets"}


def test_what_the_files_do_not_record_is_named_until_it_is_declared(site):
    set_settings(site, extraction={"encoder": "UNI_v1"})
    finding = findings(site)["Extraction"]
    assert finding.status == "warning"
    assert "encoder uni, width 8. Not recorded: pooling, tile_um, stain_normal" in finding.text


@pytest.mark.parametrize(("free", "status"), [(2399, "failed"), (2400, "warning"), (2e9, "ok")])
def test_the_disk_is_held_against_what_the_store_really_takes(
    site, tmp_path, monkeypatch, free, status
):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    assert findings(site)["Disk"].status == status
    slides = [f"p{number:03}-s" for number in range(30)]
    assert pack(open_features(tmp_path / "features"), slides, site.bags).tiles.nbytes == 2400
    assert "the features are stored" in findings(site)["Disk"].text


@pytest.mark.parametrize(
    ("error", "status"),
    [("CUDA error: out of memory", "warning"), ("no kernel image is available", "failed")],
)
def test_a_mock_gpu_that_is_full_or_unsupported(site, monkeypatch, error, status):
    def refuse(*_, **__):
        raise RuntimeError(error)

    card = SimpleNamespace(name="Mock card", total_memory=2**34)
    monkeypatch.setattr(hardware, "best_device", lambda: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    monkeypatch.setattr(torch, "ones", refuse)
    finding = findings(site)["GPU"]
    assert (finding.status, finding.text[:23]) == (status, "Mock card, with 16 GiB.")


def test_without_a_study_the_sites_words_apply_and_one_class_is_enough(tmp_path):
    site = make_site(tmp_path, ["clear cell", "CCRCC", ""] * 4, gender=["1"] * 12)
    words = {"Clear Cell": "CCRCC", "1": "male"}
    set_settings(site, words=words, columns={"groups": {"sex": "gender"}})
    found = findings(site)
    assert found["Case table"].text.endswith(": 8 CCRCC, 4 unlabelled.")
    assert [row[0] for row in found["Guarantee"].table[1:]] == ["Overall", "CCRCC"]


def test_a_folder_that_is_no_sites_is_one_error(site):
    site.settings_file.unlink()
    with pytest.raises(SitecalError, match="not a site folder"):
        findings(site)


def test_the_command_exits_2_only_on_a_failure_and_keeps_text_as_text(site, tmp_path):
    set_settings(site, watch={"cases": "[red]C\u202eok", "features": "."})
    passed = check_command("--dir", site.root)
    assert (passed.returncode, passed.stderr) == (0, "")
    assert r"[red]C\u202eok" in passed.stdout
    assert "\u202e" not in passed.stdout

    stopped = check_command("--dir", site.root, "--study", tmp_path / "absent.toml")
    assert (stopped.returncode, stopped.stderr) == (2, "")
    assert "failed   Study: Cannot read" in stopped.stdout
    assert "Features: Read 30 slides" in stopped.stdout


@pytest.mark.parametrize("meant", [{"role": "predict"}, {"columns__label": ""}])
def test_a_table_may_lack_labels_only_where_the_site_says_so(site, tmp_path, meant):
    cases, study = tmp_path / "cases.csv", study_file(tmp_path)
    pd.read_csv(cases).drop(columns="label").to_csv(cases, index=False)
    refused = findings(site, study)["Case table"]
    assert refused.status == "failed" and "add an empty column 'label'" in refused.text
    set_settings(site, **meant)
    assert not with_status(findings(site, study), "failed")
