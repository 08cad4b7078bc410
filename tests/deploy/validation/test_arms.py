import shutil

import numpy as np
import pandas as pd
import pytest

from sitecal.simulation.folders import approve_everywhere, proposal_for
from sitecal.validation.plan import Arm
from sitecal.validation.runs import load_runs
from sitecal_client.folder import SiteFolder
from sitecal_client.release.pipeline import load_pipeline
from sitecal_server.rounds.study import admit_site, run_study
from sitecal_shared.conformal.patients import OUT_OF_DOMAIN
from tests.deploy.validation.studies import PLAIN, validate
from tests.small_study import direct_link, read_table, set_settings, site_folders

NOT_LEFT_OUT = ("North", "south", "West")
SAME_MODEL = {"adaptation.method": "none", "calibration.score": "aps", "model.local_bias": False}


@pytest.fixture(scope="module")
def outside(cohort, tmp_path_factory):
    """Six of the cohort's slides, as other people."""
    folder, slides = tmp_path_factory.mktemp("outside"), read_table(cohort[0])["slide"][:6]
    for slide in slides:
        shutil.copy(next(cohort[1].glob(f"{slide}.*")), folder)
    table = pd.DataFrame({"patient": "stranger " + slides, "slide": slides})
    return {"outside_cases": table, "outside_features": folder}


@pytest.fixture(scope="module")
def study(cohort, outside, tmp_path_factory):
    out = tmp_path_factory.mktemp("validation")
    variants = [{"name": "Same model", "settings": SAME_MODEL}]
    return validate(
        *cohort, out, compare=(), not_hospitals=NOT_LEFT_OUT, variants=variants, **outside
    )


def rows_of(study, arm, variant="Default", **where):
    rows = study.scores(variant=variant, arm=arm)
    for column, value in where.items():
        rows = rows[rows[column] == value]
    return rows[rows["split"] != "outside"].set_index("patient").sort_index()


def probabilities(rows):
    return rows.filter(regex="^p[:_]").to_numpy(float)


def only_run(study, arm, variant="Default"):
    (run,) = load_runs(study.report.parent, study.plan, variant=variant, arm=arm)
    return run


def test_a_repeat_is_the_simulation_with_its_seed(study, simulation):
    simulated = simulation.predictions().set_index("patient").sort_index()
    rows = rows_of(study, "federated")
    held_out = rows[rows["split"] != "tune"]
    assert list(held_out.index) == list(simulated.index[simulated["label"] != ""])
    expected = simulated.loc[held_out.index]
    assert list(held_out["split"]) == list(expected["split"])
    np.testing.assert_allclose(probabilities(held_out), probabilities(expected), atol=1e-5)
    for name, facts in only_run(study, Arm.FEDERATED).facts.sites.items():
        folder = SiteFolder(simulation.sites[name])
        (usage,) = folder.root.glob("usage/*.parquet")
        assert facts.tuning == load_pipeline(folder.pipelines, usage.stem).tuning


def test_every_arm_is_measured_on_the_same_patients(study):
    federated = rows_of(study, "federated")[["site", "split", "label", "noise", "group:sex"]]
    assert set(federated["split"]) == {"tune", "calibrate", "test", "predict"}
    for arm in ("pooled", "hospital-only"):
        pd.testing.assert_frame_equal(rows_of(study, arm)[federated.columns], federated)
    trained = federated[federated["site"].isin(["North", "South", "East"])]
    pd.testing.assert_frame_equal(rows_of(study, "alone")[federated.columns], trained)
    assert set(only_run(study, Arm.ALONE).facts.skipped) == {"West", "Outpost"}


def test_pooled_training_learns_another_model_for_every_site(study):
    pooled = rows_of(study, "pooled")
    accuracy = (probabilities(pooled).argmax(axis=1) == pooled["label"]).mean()
    assert accuracy > 0.6
    assert not np.allclose(probabilities(pooled), probabilities(rows_of(study, "federated")))
    assert set(only_run(study, Arm.POOLED).facts.sites) == set(study.plan.sites)


def test_the_hospital_only_baseline_is_the_training_class_mix(study, cohort):
    rows = rows_of(study, "hospital-only", site="South")
    table = read_table(cohort[0]).drop_duplicates("patient")
    training = table[(table["site"] == "South") & ~table["patient"].isin(rows.index)]
    counts = training["label"].value_counts()[list(study.plan.study.classes)].to_numpy() + 0.5
    np.testing.assert_allclose(probabilities(rows), np.tile(counts / counts.sum(), (len(rows), 1)))


def test_a_left_out_hospital_gets_what_a_real_late_site_does(study, cohort, tmp_path):
    folders = site_folders(cohort, tmp_path)
    late = {"East": folders.pop("East")}
    set_settings(late["East"], role="predict")
    proposal = proposal_for(folders, study.plan.study, seed=0)
    approve_everywhere(folders, proposal, by="a test")
    finished = run_study(direct_link(folders, masked=False), proposal).checkpoint
    joining = proposal_for(late, study.plan.study, seed=0).model_copy(update={"joining": True})
    approve_everywhere(late, joining, by="a test")
    summary = admit_site(direct_link(late), joining, finished)

    real = read_table(late["East"].predictions).set_index("patient").sort_index()
    adapted = rows_of(study, "left-out", left_out="East", condition="adapted")
    np.testing.assert_allclose(
        probabilities(adapted), probabilities(real.loc[adapted.index]), atol=1e-5
    )
    runs = load_runs(study.report.parent, study.plan, arm=Arm.LEFT_OUT)
    run = next(r for r in runs if (r.key.left_out, r.key.condition) == ("East", "adapted"))
    assert run.facts.sites["East"].adaptation.verdict == summary.adaptation


def test_left_out_conditions(study):
    def rows(site, condition):
        return rows_of(study, "left-out", left_out=site, condition=condition)

    assert set(study.scores(arm="left-out")["left_out"]) == {"East", "Outpost"}
    assert "East" not in set(rows("East", "others")["site"])
    unadapted, labelled = rows("East", "unadapted"), rows("East", "labelled")
    assert set(unadapted["split"]) == {"calibrate"}
    assert list(labelled.index) == list(unadapted.index)
    assert labelled["split"].value_counts().to_dict() == {"predict": len(labelled) - 10, "tune": 10}
    assert not np.allclose(probabilities(rows("East", "unguarded")), probabilities(unadapted))
    assert rows("Outpost", "labelled").empty


def test_a_shared_model_gives_what_training_again_would(study, cohort, tmp_path):
    # Federated, pooled, three sites alone, and without East. Outpost never trained.
    assert len(list(study.report.parent.glob("models/*/*/*"))) == 6
    apart = validate(*cohort, tmp_path, settings=SAME_MODEL)
    shared = rows_of(study, "federated", "Same model")
    assert (probabilities(shared) == probabilities(rows_of(apart, "federated"))).all()
    assert not np.allclose(probabilities(shared), probabilities(rows_of(study, "federated")))


def test_elimination_and_adaptation_start_from_the_plain_model(cohort, tmp_path):
    more = {"elimination.method": "proxy", "elimination.share": 0.4, "elimination.rounds": 2}
    more |= {"elimination.fewest_tiles": 1, "adaptation.method": "causal"}
    variants = [{"name": "More", "settings": more}]
    both = validate(*cohort, tmp_path / "both", settings=PLAIN, variants=variants)
    apart = validate(*cohort, tmp_path / "apart", settings=PLAIN | more)
    shared = probabilities(rows_of(both, "federated", "More"))
    assert (shared == probabilities(rows_of(apart, "federated"))).all()
    assert not np.allclose(shared, probabilities(rows_of(both, "federated")))
    run = only_run(both, Arm.FEDERATED, "More")
    assert run.facts.sites == only_run(apart, Arm.FEDERATED).facts.sites
    assert run.facts.sites["North"].adaptation.verdict not in ("off", "unavailable")


def test_every_site_scores_the_outside_cohort(study):
    rows = study.scores(variant="Default", arm="federated")
    outside = rows[rows["split"] == "outside"]
    assert outside.groupby("site").size().to_dict() == dict.fromkeys(study.plan.sites, 6)
    assert set(outside["label"]) == {OUT_OF_DOMAIN}
    assert rows[["ood:mahalanobis", "ood:probability"]].notna().all(axis=None)
