"""Whole studies on synthetic bags whose uninformative tiles are known."""

import shutil
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

from sitecal_client.cases.columns import Columns
from sitecal_client.folder import SiteFolder
from sitecal_client.ledger import MASKED, Ledger
from sitecal_client.preview import preview
from sitecal_client.release.predict import predict
from sitecal_client.release.release import load_release
from sitecal_client.site import Site
from sitecal_client.stages import eliminate
from sitecal_server.asking import SitesFailed
from sitecal_server.federation import Federation
from sitecal_server.rounds.elimination import least_of_the_best
from sitecal_server.rounds.statistics import gather_statistics
from sitecal_server.rounds.study import admit_site, run_study
from sitecal_server.rounds.tile_clusters import first_centres, next_centres, ranked_centres
from sitecal_shared.elimination import Trial
from sitecal_shared.protocol import elimination as steps
from sitecal_shared.protocol.faults import Fault
from sitecal_shared.report.html import render_report
from tests.client.elimination.known_tiles import WIDTH, kept_shares, propose, sites, write_cohort
from tests.server.rounds.test_resuming import (
    Killed,
    OnDisk,
    among,
    approve,
    kill,
    releases,
)
from tests.small_study import direct_link, read_table, set_settings

VARIANTS = {
    "proxy": {"method": "proxy", "rounds": 20},
    "paper": {"method": "proxy", "proxy": "network", "rule": "quantile", "rounds": 20},
    "clusters": {"method": "clusters", "rounds": 5},
}


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    return write_cohort(tmp_path_factory.mktemp("known"))


@pytest.fixture
def folders(known, tmp_path):
    return sites(known, tmp_path / "sites")


@pytest.fixture(scope="module", params=VARIANTS)
def finished(request, known, tmp_path_factory):
    folders = sites(known, tmp_path_factory.mktemp(request.param))
    settings = VARIANTS[request.param] | {"share": 0.4}
    return settings, folders, run_study(direct_link(folders), propose(folders, **settings))


def opened(folders, **settings):
    federation = Federation(direct_link(folders), propose(folders, **settings))
    gather_statistics(federation)
    return federation


def test_uninformative_tiles_go_and_a_rare_classs_tiles_stay(finished):
    settings, folders, outcome = finished
    pipeline = load_release(folders["East"]).pipeline
    for label in (0, 1):
        blank, typical = kept_shares(pipeline, label)
        assert blank < 0.15 and typical > 0.9
    found = outcome.results.elimination
    assert (found.share, found.dropped) == (0.4, pytest.approx(0.4, abs=0.03))
    assert found.retrained == (settings["method"] == "clusters")
    assert "The share to drop was 40%, fixed by the study" in render_report(outcome.results)


@pytest.mark.parametrize("variant", ["proxy", "clusters"])
def test_without_class_weights_the_rare_classs_tiles_would_go(folders, variant, monkeypatch):
    monkeypatch.setattr(eliminate, "balancing_weights", lambda counts: np.ones(len(counts)))
    run_study(direct_link(folders), propose(folders, **VARIANTS[variant], share=0.4))
    assert kept_shares(load_release(folders["East"]).pipeline, label=1)[1] < 0.5


def test_prediction_drops_the_tiles_that_calibration_did(finished, known):
    folder = finished[1]["North"]
    expected = pd.read_csv(folder.root / "predictions.csv").set_index("patient")[::3]
    new = read_table(known[0]).query("patient in @expected.index")[["patient", "slide"]]
    found = predict(folder, new, known[1], columns=Columns()).table.set_index("patient")
    np.testing.assert_allclose(found["p_rare"][expected.index], expected["p_rare"], atol=1e-5)


def test_the_preview_lists_the_very_sums_that_the_ledger_records(finished):
    settings, folders, _ = finished
    ours = {step.discloses for step in eliminate.HANDLERS} - {steps.Eliminate.discloses}
    sent = [e.disclosure for e in Ledger(folders["East"].ledger).entries]
    sent = [disclosure for disclosure in sent if disclosure.what in ours]
    assert {disclosure.form for disclosure in sent} == {MASKED}
    shown = preview(folders["East"], propose(folders, **settings)).summed
    assert ours & set(shown) == {disclosure.what for disclosure in sent}
    assert not ours & set(preview(folders["East"], propose(folders)).summed)


def test_either_side_restarts_all_along_and_ends_in_the_same_release(finished, folders):
    settings, undisturbed, outcome = finished
    for folder in folders.values():
        set_settings(folder, policy__allow_changed_cohort=False)
    link, checkpoints, proposal = direct_link(folders), OnDisk(), propose(folders, **settings)
    save, seen = checkpoints.save, set()

    def save_and_restart(checkpoint):
        """In fitting, before and after the choice, and in each round of a second training."""
        save(checkpoint)
        if known := checkpoint.elimination:
            trained = checkpoint.training and checkpoint.training.rounds_done
            moment = known.rounds_done >= 2, bool(known.levels), bool(known.results), trained
            if moment not in seen:
                seen.add(moment)
                link.handlers["North"] = Site(folders["North"]).handle
                if len(seen) % 2:
                    kill()

    checkpoints.save, resumed = save_and_restart, None
    for _ in range(5):
        with suppress(Killed):
            resumed = resumed or run_study(link, proposal, checkpoints=checkpoints)
    assert len(seen) >= 4
    assert (resumed.results, releases(folders)) == (outcome.results, releases(undisturbed))


@pytest.mark.parametrize("finished", ["clusters"], indirect=True)
def test_a_second_training_never_goes_on_from_a_backup_of_the_first(finished, folders, tmp_path):
    settings, undisturbed, _ = finished
    link, checkpoints, proposal = direct_link(folders), OnDisk(), propose(folders, **settings)
    save, backup = checkpoints.save, tmp_path / "backup"

    def after_each_first_round(checkpoint):
        save(checkpoint)
        if checkpoint.training and checkpoint.training.rounds_done == 1:
            if checkpoint.elimination:
                kill()
            shutil.copytree(folders["North"].root, backup)

    checkpoints.save = after_each_first_round
    with pytest.raises(Killed):
        run_study(link, proposal, checkpoints=checkpoints)
    checkpoints.save, folders["North"] = save, SiteFolder(backup)
    run_study(direct_link(folders), proposal, checkpoints=checkpoints)
    assert releases(folders) == releases(undisturbed)


def test_a_late_site_gets_the_same_filter_without_joining_a_sum(folders):
    late = {"North": folders.pop("North")}
    proposal = propose(folders, **VARIANTS["clusters"], share=0.4)
    checkpoint = run_study(direct_link(folders), proposal).checkpoint
    approve(late, joining := among(proposal, late, joining=True))
    admit_site(direct_link(late), joining, checkpoint)
    own, theirs = (load_release(f).pipeline.tile_filter for f in (late["North"], folders["East"]))
    assert own
    np.testing.assert_equal(own, theirs)
    assert MASKED not in {e.disclosure.form for e in Ledger(late["North"].ledger).entries}


def test_the_share_with_the_lowest_tuning_loss_is_frozen(folders):
    found = run_study(direct_link(folders), propose(folders, **VARIANTS["paper"])).results
    trials = found.elimination.trials
    assert [trial.dropped for trial in trials] == pytest.approx([0, 0.2, 0.4, 0.6])
    assert found.elimination.share == min(trials, key=lambda trial: trial.tuning_loss).share > 0
    frozen = load_release(folders["East"]).pipeline.tile_filter["share"]
    assert frozen == pytest.approx(found.elimination.share)


@pytest.mark.parametrize(
    ("losses", "chosen"), [([0.3, 0.2, 0.2, 0.19999], 1), ([0.1, 0.1, 0.1, 0.1], 0), ([], 0)]
)
def test_ties_favour_dropping_less(losses, chosen):
    assert least_of_the_best([Trial(share=0, dropped=0, tuning_loss=x) for x in losses]) == chosen


def test_no_sum_rests_on_fewer_than_11_patients_tiles(folders, monkeypatch):
    """Tiles are traced to their patients at the sites, apart from what the sites count."""
    federation, behind = opened(folders, method="clusters", clusters=300, rounds=1), {}
    clustered = eliminate._clustered

    def traced(session, step):
        for tiles, cluster in clustered(session, step):
            for patient, label, own in zip(
                tiles.patient.tolist(), tiles.label.tolist(), cluster.tolist(), strict=True
            ):
                cell = (label, own) if isinstance(step, steps.ClusterTable) else own
                behind.setdefault(step.name, {}).setdefault(cell, set()).add(
                    (session.name, patient)
                )
            yield tiles, cluster

    totals, ask = {}, federation.sum
    monkeypatch.setattr(eliminate, "_clustered", traced)
    federation.sum = lambda step: totals.update(found := ask(step)) or found
    centres = next_centres(federation, first_centres(federation), 1)
    assert 10 < len(centres) < 300
    assert min(map(len, behind["cluster-sums"].values())) >= 11
    ranked_centres(federation, centres)
    small = [cell for cell, patients in behind["cluster-table"].items() if len(patients) < 11]
    assert small and totals["table"].any() and not any(totals["table"][cell] for cell in small)


def test_a_class_under_11_patients_is_in_no_sum(known, tmp_path):
    table = read_table(known[0])
    few = table.drop(table.query("label == 'rare'").index[12:])
    few.to_csv(tmp_path / "few.csv", index=False)
    folders = sites((tmp_path / "few.csv", known[1]), tmp_path / "sites")
    results = run_study(direct_link(folders), propose(folders, method="proxy", share=0.4)).results
    assert not results.elimination.fitted and "None were dropped" in render_report(results)
    assert not load_release(folders["East"]).pipeline.tile_filter
    asked = steps.ClusterCounts(round=1, parameters=np.zeros((1, WIDTH), np.float32))
    common, rare = opened(folders, method="clusters").sum(asked)["patients"]
    assert common > 100 and rare == 0


def test_a_site_answers_only_what_its_approved_study_can_ask(folders):
    centres = np.eye(2, WIDTH, dtype=np.float32)

    def fault(federation, step):
        with pytest.raises(SitesFailed) as failure:
            (federation.tell if isinstance(step, steps.Eliminate) else federation.sum)(step)
        (found,) = set(failure.value.faults.values())
        return found

    gradient = steps.ProxyGradient(round=1, parameters=np.zeros(2 * (WIDTH + 1), np.float32))
    assert fault(opened(folders), gradient) is Fault.COHORT
    federation = opened(folders, method="clusters", rounds=2)
    assert fault(federation, steps.ClusterSums(round=4, parameters=centres)) is Fault.ORDER
    assert fault(federation, steps.Eliminate(parameters=centres, level=2)) is Fault.MALFORMED
    too_many = steps.ClusterSums(round=1, parameters=np.eye(5, WIDTH))
    assert fault(federation, too_many) is Fault.MALFORMED
    federation.tell(frozen := steps.Eliminate(parameters=centres, level=1))
    assert fault(federation, frozen) is Fault.ORDER
