"""Evaluating a finished study's model, at its own coordinator and from an export."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from sitecal.simulation.folders import approve_everywhere, proposal_for
from sitecal_client.approvals import Approvals
from sitecal_client.cases.columns import Columns
from sitecal_client.folder import SiteFolder
from sitecal_client.ledger import Ledger
from sitecal_client.release.basis import load_basis
from sitecal_client.release.manifest import release_names
from sitecal_client.release.predict import predict
from sitecal_client.release.release import load_release
from sitecal_server import shared_model
from sitecal_server.asking import SitesFailed
from sitecal_server.checkpoint import InMemory
from sitecal_server.dashboard.studies import proposal_of
from sitecal_server.export import checkpoint_files, save_as_new
from sitecal_server.rounds.study import run_study
from sitecal_server.service.outcomes import results_of
from sitecal_server.service.submission import read_study
from sitecal_server.shared_model import read_model
from sitecal_shared.errors import SitecalError
from tests.deploy.test_coordinator_commands import command
from tests.server.link.loopback import until
from tests.server.service.hospitals import THREE
from tests.small_study import direct_link, propose, read_table, set_settings, site_folders

UNADAPTED = {"adaptation": {"method": "none"}}


@pytest.fixture
def exported(simulation, tmp_path):
    return shutil.copytree(simulation.report.parent / "coordinator", tmp_path / "exported")


def evaluate(folders, model, written, change=lambda checkpoint: checkpoint):
    study = read_study(written, source="the test", model=model)
    proposal = proposal_for(folders, study, seed=model.seed).model_copy(update={"model": model.pin})
    approve_everywhere(folders, proposal, by="a test")
    checkpoints = InMemory()
    checkpoints.save(change(model.starting_point(proposal)))
    return run_study(direct_link(folders), proposal, checkpoints=checkpoints)


def calibrated(folder, outcome):
    rows = read_table(folder.study(outcome.proposal.id).splits)
    return set(rows["patient"][rows["split"] == "calibrate"])


@pytest.mark.parametrize(
    "changes",
    [{"elimination__method": "clusters", "model__output": "sngp"}, {"model__swag_rounds": 2}],
)
def test_new_sites_get_the_exported_model_whole(cohort, tmp_path, changes):
    folders = site_folders(cohort, tmp_path / "sites")
    trainers = {name: folders[name] for name in THREE}
    first = run_study(direct_link(trainers), propose(trainers, seed=4, **changes))
    save_as_new(tmp_path / "exported", checkpoint_files(first))
    west = folders["West"]
    outcome = evaluate({"West": west}, read_model(tmp_path / "exported"), UNADAPTED)
    theirs, ours = load_release(folders["North"]).pipeline, load_release(west).pipeline
    for part in ("weights", "mean", "scale", "ood_matrix", "tile_filter", "style"):
        np.testing.assert_equal(getattr(ours, part), getattr(theirs, part))
    untested = pd.read_parquet(west.root / "cases.parquet").query("split != 'test'")["patient"]
    assert set(load_basis(west, load_release(west).name).patients) == set(untested)
    sums = {e.disclosure.step for e in Ledger(west.ledger).entries if e.disclosure.cohort}
    assert sums == {"histograms", "evaluate", "evaluate-test"}
    assert (outcome.results.training, outcome.results.model.trained_by) == (None, tuple(THREE))


def test_a_site_refuses_another_model_than_it_approved(cohort, exported, tmp_path):
    def nudged(checkpoint):
        weights = checkpoint.training.kept_weights.copy()
        weights[0] += 1e-3
        training = checkpoint.training.model_copy(update={"kept_weights": weights})
        return checkpoint.model_copy(update={"training": training})

    folders = site_folders(cohort, tmp_path / "sites", only=["West"])
    with pytest.raises(SitesFailed) as failure:
        evaluate(folders, read_model(exported), {}, nudged)
    assert failure.value.faults == {"West": "model"}
    assert not folders["West"].pipelines.exists()


def test_whoever_shaped_the_model_never_calibrates_it(cohort, simulation, exported, tmp_path):
    north = SiteFolder(shutil.copytree(simulation.sites["North"], tmp_path / "North"))
    model, before = read_model(exported), read_table(north.root / "splits.csv")
    shaped = set(before["patient"][before["split"].isin(["train", "tune"])])
    held_out = before["patient"][before["split"] == "calibrate"]
    # New ids and a new key: only their slides can give these patients away.
    cases = pd.read_parquet(north.root / "cases.parquet")
    cases.assign(patient="new " + cases["patient"]).to_parquet(north.root / "cases.parquet")
    north.split_key_file.write_bytes(bytes(32))
    outcome = evaluate({"North": north}, model, UNADAPTED)
    assert calibrated(north, outcome) == {f"new {patient}" for patient in held_out}

    copies, names = (
        tmp_path / "copies",
        {slide: f"copy{n}" for n, slide in enumerate(cases["slide"])},
    )
    copies.mkdir()
    for slide, name in names.items():
        shutil.copy(next(cohort[1].rglob(f"{slide}.h5")), copies / f"{name}.h5")
    renamed = cases.assign(patient="copy " + cases["patient"], slide=cases["slide"].map(names))
    renamed.to_parquet(north.root / "cases.parquet")
    set_settings(north, features=str(copies))
    outcome = evaluate({"North": north}, model, UNADAPTED)
    assert calibrated(north, outcome) == {f"copy {patient}" for patient in held_out}
    set_settings(north, features=str(cohort[1]))

    shutil.rmtree(north.study(model.pin.study_id).root)
    with pytest.raises(SitesFailed):
        evaluate({"North": north}, model, {})
    assert "no record of which patients" in north.last_error.read_text()
    set_settings(north, marked_studies=[model.pin.study_id])
    marked = cases.assign(split=np.where(cases["patient"].isin(shaped), "train", ""))
    marked.to_parquet(north.root / "cases.parquet")
    again = calibrated(north, evaluate({"North": north}, model, {}))
    assert again
    assert not again & shaped


def test_a_changed_or_oversized_export_is_refused(cohort, exported, tmp_path, monkeypatch):
    tensors = safetensors.numpy.load_file(exported / "model.safetensors")
    assert not {"training.gradient", "training.weights"} & set(tensors)
    manifest = json.loads((exported / "model.json").read_text())
    (exported / "model.json").write_text(json.dumps(manifest | {"seed": 1}))
    with pytest.raises(SitecalError, match="not the model with SHA-256"):
        evaluate(site_folders(cohort, tmp_path / "sites", only=["West"]), read_model(exported), {})
    safetensors.numpy.save_file({"other": np.ones(1)}, exported / "model.safetensors")
    with pytest.raises(SitecalError, match="one is damaged"):
        read_model(exported)
    monkeypatch.setitem(shared_model.MOST_BYTES, "model.safetensors", 10)
    with pytest.raises(SitecalError, match="over the limit"):
        read_model(exported)


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ({"model": {"head": "mean"}}, "model differs"),
        ({"classes": ["a", "b"]}, "classes differs"),
        ({"repeats": 5}, "would expose"),
        ({"validation": {"leave_one_out": True}}, "sitecal validate"),
    ],
)
def test_what_an_evaluation_cannot_ask(exported, written, cause):
    with pytest.raises(SitecalError, match=cause):
        read_study(written, source="the test", model=read_model(exported))


def test_the_service_evaluates_its_own_study_and_an_export(four, tmp_path):
    first = four.submit(THREE)
    four.start()
    four.connect()
    four.reaches(first, "finished")
    command(four, "export", first.id, "--out", tmp_path / "out")
    study = tmp_path / "study.toml"
    study.write_text("[publication]\n")
    pins = []
    for model, sites in ((first.id, [*THREE, "West"]), (tmp_path / "out", ["West"])):
        named = [f"--site={site}" for site in sites]
        printed = command(four, "submit", study, "--model", model, *named).output
        proposal = proposal_of(four.coordinator, re.search(r"study ([0-9a-f]{12})", printed)[1])
        for site in sites:
            until(Approvals(four.sites[site]).pending)
        four.approve(proposal, allow_changed_cohort=True)
        assert four.reaches(proposal, "finished").rounds == 0
        results = results_of(four.coordinator, proposal.id)
        assert bool(results.held_out.accuracy) == (len(sites) > 1)
        assert results.model.sha256 in printed
        pins.append(results.model)
    assert pins[0] == pins[1]
    assert four.asked["North"].count("moments") == 1


def test_an_evaluated_release_never_reports_those_who_trained_its_model(
    simulation, cohort, exported, tmp_path
):
    north = SiteFolder(shutil.copytree(simulation.sites["North"], tmp_path / "North"))
    splits, cases = (
        read_table(north.root / "splits.csv"),
        pd.read_parquet(north.root / "cases.parquet"),
    )
    shaped = cases["patient"].isin(splits["patient"][splits["split"].isin(["train", "tune"])])
    cases[~shaped].to_parquet(north.root / "cases.parquet")
    before = set(release_names(north))
    evaluate({"North": north}, read_model(exported), UNADAPTED)
    (name,) = set(release_names(north)) - before
    old = cases[shaped][["patient", "slide"]]
    for table in (old, old.assign(patient="renamed " + old["patient"])):
        found = predict(north, table, cohort[1], columns=Columns(), release_name=name)
        assert set(found.table["decision"]) == {"refer"}
        assert len(found.shaped_the_model) == old["patient"].nunique()
