import hashlib
import json
import shutil
import subprocess
import sys
import time

import h5py
import pytest

from sitecal.validation import pool, run
from sitecal.validation.plan import Variant
from sitecal.validation.run import revalidate
from sitecal_shared.errors import SitecalError
from tests.deploy.validation.studies import PLAIN, assert_same_scores, here, stamps, validate
from tests.small_study import QUICK, read_table

STUDY = {"settings": PLAIN, "compare": "federated,pooled", "repeats": 2}


@pytest.fixture(scope="module")
def finished(cohort, tmp_path_factory):
    return validate(*cohort, tmp_path_factory.mktemp("finished"), **STUDY)


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished.report.parent, tmp_path / "copy")


def test_a_study_that_is_killed_resumes_to_the_same_result(cohort, finished, tmp_path):
    changes = [f"--set={key}={json.dumps(value)}" for key, value in (QUICK | PLAIN).items()]
    command = [sys.executable, "-m", "sitecal", "validate", "--out", tmp_path, *changes]
    command += ["--cases", cohort[0], "--features", cohort[1], "--workers", "2"]
    command += ["--compare", "federated,pooled", "--repeats", "2"]
    # Workers inherit standard error, so it closes only once they too have ended.
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        while process.poll() is None and not list(tmp_path.glob("runs/*/*/*.parquet")):
            time.sleep(0.01)
        process.kill()
        said = process.communicate()[1].decode()
    kept = {path: stamp for path, stamp in stamps(tmp_path).items() if path.suffix == ".parquet"}
    assert 0 < len(kept) < 4, said

    resumed = validate(*cohort, tmp_path, **STUDY)
    assert kept.items() <= stamps(tmp_path).items()
    assert_same_scores(resumed.scores(), finished.scores())
    assert not (tmp_path / "scratch").exists()


def test_more_repeats_and_variants_reuse_what_is_done(cohort, finished, copy):
    before = stamps(copy)
    variants = [{"name": "APS", "settings": {"calibration": {"score": "aps"}}}]
    more = validate(*cohort, copy, **STUDY | {"variants": variants})
    assert before.items() <= stamps(copy).items()
    assert {path.parts[-4] for path in stamps(copy).keys() - before} == {"runs"}
    assert_same_scores(more.scores(variant="Default"), finished.scores())

    rows = validate(*cohort, copy, settings=PLAIN, repeats=3).scores()
    assert before.items() <= stamps(copy).items()
    held_out = [set(own["patient"]) for _, own in rows.groupby("repeat")]
    assert len(held_out) == 3
    assert held_out[0] != held_out[1] != held_out[2]


def test_a_narrower_command_keeps_the_earlier_outputs(cohort, copy):
    (copy / "figures").mkdir()
    for name in ("report.html", "results.csv", "figures/training.svg"):
        (copy / name).write_text(name)
    names = ("report.html", "results.csv", "figures/training.svg", "manifest.json", "plan.json")
    before = {name: (copy / name).read_bytes() for name in names}
    validate(*cohort, copy, **STUDY)
    assert not (copy / "earlier").exists()
    validate(*cohort, copy, settings=PLAIN)
    validate(*cohort, copy, **STUDY)
    assert {name: (copy / "earlier/1" / name).read_bytes() for name in names} == before
    assert sorted(path.name for path in (copy / "earlier").iterdir()) == ["1", "2"]
    assert not (copy / "report.html").exists()


def test_a_saved_plan_finds_its_runs_when_studies_gain_a_setting(finished):
    written = finished.plan.variants[0].model_dump(mode="json")
    del written["study"]["training"]["precision"]
    content = {name: written[name] for name in ("study", "inputs_sha256")}
    then = hashlib.sha256(json.dumps(content, separators=(",", ":")).encode()).hexdigest()
    assert then.startswith(Variant.model_validate(written).fingerprint)


@pytest.mark.parametrize(
    ("setting", "cure"),
    [
        ({"calibration.alpha": 0.2}, r"design.alphas=\[0.1, 0.2\]"),
        ({"adaptation.batch": 64}, "only a real site uses"),
    ],
)
def test_a_variant_that_no_figure_would_show_is_refused(cohort, tmp_path, setting, cure):
    with pytest.raises(SitecalError, match=cure):
        validate(*cohort, tmp_path, variants=[{"name": "Same", "settings": setting}])


@pytest.mark.parametrize(
    ("death", "memory"),
    [("import no_such_module", False), ("import os; os.kill(os.getpid(), 9)", True)],
)
def test_memory_is_blamed_only_for_a_worker_that_was_killed(
    cohort, tmp_path, monkeypatch, death, memory
):
    def start(*_):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen([sys.executable, "-c", death], **pipes)

    monkeypatch.setattr(pool, "_start", start)
    with pytest.raises(SitecalError, match="The worker on") as failure:
        run.validate(*cohort, tmp_path, compare="federated", repeats=1, workers=1)
    assert ("memory" in str(failure.value)) == memory


def test_a_variant_that_is_changed_under_its_name_runs_again(cohort, copy):
    def scores(bias):
        variants = [{"name": "Mine", "settings": {"model.local_bias": bias}}]
        return validate(*cohort, copy, settings=PLAIN, variants=variants).scores(variant="Mine")

    assert not scores(False).equals(scores(True))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "seed was 0, and is 1"),
        ({"settings": PLAIN | {"model.dropout": 0.5}}, "model.dropout was 0.25, and is 0.5"),
        ({"settings": PLAIN | {"design.train": 0.6}}, "design.train was 0.5"),
        ({"shuffle_labels": True}, "shuffle_labels"),
        ({"roles": {"North": "calibrate"}}, "roles"),
    ],
)
def test_other_settings_are_not_mixed_with_old_runs(cohort, copy, change, named):
    before = stamps(copy), (copy / "manifest.json").read_bytes()
    with pytest.raises(SitecalError, match=named):
        validate(*cohort, copy, **STUDY | change)
    assert before == (stamps(copy), (copy / "manifest.json").read_bytes())


def test_changed_data_are_refused_by_name(cohort, finished, copy, tmp_path):
    table = read_table(cohort[0])
    first = table["patient"] == table["patient"][0]
    other = next(label for label in table["label"] if label not in ("", table["label"][0]))
    table.assign(label=table["label"].mask(first, other)).to_csv(tmp_path / "new.csv")
    with pytest.raises(SitecalError, match="the case table changed"):
        validate(tmp_path / "new.csv", cohort[1], copy, **STUDY)

    features = shutil.copytree(cohort[1], tmp_path / "features")
    with h5py.File(next(features.glob("*.h5")), "r+") as file:
        file["features"][0, 0] += 1
    with pytest.raises(SitecalError, match="the features changed"):
        here(revalidate, finished.manifest, tmp_path / "again", features=features)
    assert not (tmp_path / "again").exists()


def test_a_manifest_runs_again_on_data_that_have_moved(cohort, finished, tmp_path):
    read_table(cohort[0])[::-1].to_csv(tmp_path / "moved.tsv", sep="\t", index=False)
    again = here(revalidate, finished.manifest, tmp_path / "again", cases=tmp_path / "moved.tsv")
    assert_same_scores(again.scores(), finished.scores())


def test_a_folder_of_something_else_is_left_alone(cohort, tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(SitecalError, match="not by a validation study"):
        validate(*cohort, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]
