"""A study of another tool's probabilities, from the site's table to its predictions."""

import numpy as np
import pandas as pd
import pytest
import tomli_w
from pydantic import ValidationError
from typer.testing import CliRunner

import sitecal
from sitecal.cli.main import app
from sitecal.simulation.folders import approved_proposal
from sitecal_client.cases.columns import Columns
from sitecal_client.daily.inbox import Inbox
from sitecal_client.daily.recalibration.recalibrate import recalibrate
from sitecal_client.daily.store import Store
from sitecal_client.folder import WatchSettings
from sitecal_client.ledger import Ledger
from sitecal_client.readiness.checks import check_site
from sitecal_client.release.basis import load_basis
from sitecal_client.release.predict import predict
from sitecal_client.release.release import load_release
from sitecal_server.asking import SitesFailed
from sitecal_server.federation import Federation
from sitecal_server.service.submission import read_study
from sitecal_shared.errors import SitecalError
from sitecal_shared.protocol.statistics import Standardise
from tests.external_study import (
    CLASSES,
    LOCKED,
    STUDY,
    external_sites,
    external_study,
    run_external,
    table,
    tables,
)
from tests.small_study import direct_link, read_table, set_settings

COLUMNS = [f"p_{name}" for name in CLASSES]


def certificate(folder):
    path = folder.releases / load_release(folder).name / "calibration-certificate.txt"
    return " ".join(path.read_text().split())


def alone(tmp_path, cases, **settings):
    folders = external_sites(tmp_path, {"East": cases})
    set_settings(folders["East"], policy__smallest_cohort=1, **settings)
    return folders


@pytest.fixture(scope="module")
def north(tmp_path_factory):
    folders = external_sites(tmp_path_factory.mktemp("external"))
    assert run_external(folders).results.training is None
    return folders["North"]


def test_every_labelled_patient_calibrates_but_those_who_trained_the_model(north):
    cases, release = tables()["North"], load_release(north)
    eligible = cases[(cases["label"] != "") & (cases["split"] == "")]
    basis = load_basis(north, release.name)
    assert list(basis.patients) == list(eligible["patient"])
    np.testing.assert_allclose(basis.scores.probabilities, eligible[COLUMNS], atol=1e-12)
    sums = {e.disclosure.step for e in Ledger(north.ledger).entries if e.disclosure.cohort}
    assert sums == {"histograms", "evaluate"}
    assert release.manifest.calibration.gate is None
    assert "RenalNet, version 2.1" in certificate(north)
    assert "There is no domain check" in certificate(north)


def test_the_model_s_version_is_hashed_and_must_be_the_declared_one(tmp_path):
    folders = alone(tmp_path, tables()["East"])
    run_external(folders)
    newer = LOCKED | {"version": "2.2"}
    with pytest.raises(SitesFailed):
        run_external(folders, model__locked=newer)
    assert "declares 'RenalNet, version 2.1'" in folders["East"].last_error.read_text()
    set_settings(folders["East"], external=[LOCKED, newer])
    run_external(folders, model__locked=newer)
    assert len(list(folders["East"].pipelines.iterdir())) == 2


def test_new_probabilities_are_predicted_and_the_guarantee_holds(north, tmp_path):
    new = table("new", (1500, 950, 550, 0, 3), seed=9)
    trained = tables()["North"].query("split == 'train'").assign(split="")
    pd.concat([new, trained]).to_csv(tmp_path / "new.csv", index=False)
    given = ["--dir", north.root, "--cases", tmp_path / "new.csv", "--out", tmp_path / "out.csv"]
    done = CliRunner().invoke(app, ["site", "predict", *map(str, given)], catch_exceptions=False)
    assert "no domain check" in done.output
    found = read_table(tmp_path / "out.csv").set_index("patient")
    shaped = [*trained["patient"], *new["patient"][-3:]]
    assert set(found.index[found["reason"] == "no-guarantee"]) == set(shaped)
    rest = found.drop(shaped)
    covered = [label in own.split("|") for label, own in zip(rest.label, rest.set, strict=True)]
    assert 0.87 < np.mean(covered) < 0.97
    with pytest.raises(SitecalError, match="reads no slides or embeddings"):
        predict(north, new, tmp_path, columns=Columns())


def test_a_separate_table_is_matched_by_slide_and_its_score_gates(tmp_path):
    cases = tables()["East"]
    slides = pd.concat([cases.assign(slide=cases["patient"] + f"-{n}.svs") for n in "ab"])
    answers = slides[COLUMNS].assign(slide=slides["slide"].str.removesuffix(".svs"))
    answers["ood_score"] = np.random.default_rng(0).random(len(answers))
    declared = [LOCKED | {"probabilities": "answers.csv"}]
    folders = alone(tmp_path, slides.drop(columns=COLUMNS), external=declared)
    east, lacking = folders["East"], answers["slide"].str.startswith("EAST-00000")
    answers[~lacking].to_csv(east.root / "answers.csv", index=False, sep=";")
    run_external(folders)
    assert len(load_basis(east, load_release(east).name)) == len(cases) - 1
    assert "the score that this site supplied" in certificate(east)
    new = table("new", (2, 0, 0, 0, 0), seed=3)
    with pytest.raises(SitecalError, match="no column 'ood_score'"):
        predict(east, new, None, columns=Columns())
    found = predict(east, new.assign(ood_score=[0.5, 9]), None, columns=Columns()).table
    assert list(found["reason"] == "out-of-domain") == [False, True]


def test_a_table_must_name_its_patients(tmp_path):
    folders = alone(tmp_path, tables()["East"].drop(columns="patient"))
    with pytest.raises(SitesFailed):
        run_external(folders)
    assert "names no patient or slide" in folders["East"].last_error.read_text()


def test_it_is_checked_and_recalibrated_but_not_watched(tmp_path):
    cases = tables()["North"]
    cases.loc[cases.index[-1], "label"] = ""  # trained, with no label here
    folders, study = alone(tmp_path, cases), tmp_path / "study.toml"
    east = folders["East"]
    study.write_text(tomli_w.dumps(STUDY))
    found = dict(check_site(east, str(study)))
    assert "Features" not in found
    assert "17 more are marked train" in found["Probabilities"].text
    assert "380 to calibrate" in found["Guarantee"].text
    run_external(folders)
    assert recalibrate(Store(east), alpha=0.05).manifest.study.calibration.alpha == 0.05
    watch = WatchSettings(cases="cases.csv", features=".")
    with pytest.raises(SitecalError, match="cannot run on arriving slides"):
        Inbox(east, east.settings(), watch, load_release(east))


def test_a_site_without_features_is_checked_before_any_study_is_offered(tmp_path):
    found = dict(check_site(alone(tmp_path, tables()["North"])["East"]))
    assert "RenalNet, version 2.1" in found["Probabilities"].text
    assert not [subject for subject, finding in found.items() if finding.status == "failed"]


def test_a_site_takes_no_step_of_training(tmp_path):
    folders = alone(tmp_path, tables()["North"])
    federation = Federation(
        direct_link(folders), approved_proposal(folders, external_study(), seed=0)
    )
    ones = np.ones(3)
    with pytest.raises(SitesFailed):
        federation.tell(Standardise(mean=ones, scale=ones, counts=ones))
    assert "no step of the study" in folders["East"].last_error.read_text()


def test_settings_that_would_do_nothing_are_refused(cohort, tmp_path):
    with pytest.raises(SitecalError, match="training would do nothing"):
        read_study(STUDY | {"training": {"rounds": 3}}, source="the test")
    with pytest.raises(ValidationError, match="go together"):
        external_study(model={"head": "external"})
    with pytest.raises(SitecalError, match="sitecal calibrate"):
        sitecal.simulate(*cohort, tmp_path / "out", study=STUDY)
