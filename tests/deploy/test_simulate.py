import json

import numpy as np
import pandas as pd
import pytest

import sitecal
from sitecal import SitecalError
from sitecal.cli.inputs import StudyOptions
from sitecal.demo.hospitals import CLASSES
from sitecal_client.folder import SiteFolder
from sitecal_client.release.predict import predict
from tests.small_study import QUICK, read_table


@pytest.fixture
def cases(cohort):
    return read_table(cohort[0])


@pytest.fixture
def simulate(cohort, tmp_path):
    def run(cases, settings=None, *, features=cohort[1], out="out", **options):
        changes = {**QUICK, **(settings or {})}
        return sitecal.simulate(cases, features, tmp_path / out, settings=changes, **options)

    return run


def by_name(simulation):
    return {site.name: site for site in simulation.results.sites}


def test_predictions_hold_everyone_who_neither_trained_nor_tuned(simulation, cases):
    table = simulation.predictions()
    assert list(table) == [
        *("site", "patient", "split", "label"),
        *(f"p_{name}" for name in CLASSES),
        *("set", "decision", "reason", "ood_score", "epistemic", "aleatoric", "release"),
    ]
    splits = pd.concat(read_table(folder / "splits.csv") for folder in simulation.sites.values())
    assert sorted(splits["patient"]) == sorted(set(cases["patient"]))
    assert set(table["patient"]) == set(splits.query("split not in ['train', 'tune']")["patient"])
    assert ((table["decision"] == "report") == (table["reason"] == "single")).all()
    assert table.query("decision == 'report'")["set"].isin(CLASSES).all()
    probabilities = table.filter(like="p_").to_numpy()
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert (np.array(CLASSES)[probabilities.argmax(axis=1)] == table["label"]).mean() > 0.8


def test_the_results_are_those_of_the_predictions(simulation):
    test = simulation.predictions().query("split == 'test'")
    guaranteed = test.query("reason not in ['out-of-domain', 'no-guarantee']")
    covered = sum(row.label in row.set.split("|") for row in guaranteed.itertuples())
    stored = json.loads((simulation.report.parent / "results.json").read_text())["test"]
    assert (stored["coverage"]["count"], stored["coverage"]["total"]) == (covered, len(guaranteed))
    assert stored["referred"]["count"] == (test["decision"] == "refer").sum()


def test_s2_s3_each_site_is_told_what_it_has(simulation):
    sites = by_name(simulation)
    assert {name: site.role for name, site in sites.items()} == {
        **dict.fromkeys(["North", "South", "East"], "train"),
        "West": "calibrate",
        "Outpost": "predict",
    }
    absent = sites["West"].guarantee.classes[1]
    assert (absent.label, absent.patients, absent.basis) == ("Subtype B", 0, "federation")
    small = sites["Outpost"].guarantee
    assert (small.holds, small.patients, small.patients_needed) == (False, 6, 3)
    assert set(simulation.predictions().query("site == 'Outpost'")["reason"]) == {"no-guarantee"}
    outpost = next(site for site in simulation.results.summaries if site.name == "Outpost")
    assert set(dict(outpost.figures).values()) == {None}


def test_the_seed_alone_decides_the_result(simulation, simulate, cases):
    shuffled = simulate(cases.sample(frac=1, random_state=0))
    pd.testing.assert_frame_equal(shuffled.predictions(), simulation.predictions())
    other = simulate(cases, seed=1, out="other").predictions()
    assert set(other["patient"]) != set(simulation.predictions()["patient"])


def test_held_out_labels_shape_nothing_upstream(simulation, simulate, cases):
    held_out = cases["patient"].isin(simulation.predictions()["patient"])
    rotated = dict(zip(CLASSES, np.roll(CLASSES, 1), strict=True))
    cases["label"] = cases["label"].mask(held_out, cases["label"].map(rotated))
    changed = simulate(cases)
    for name, folder in simulation.sites.items():
        frozen = [path.name for path in (folder / "pipelines").iterdir()]
        assert [path.name for path in (changed.sites[name] / "pipelines").iterdir()] == frozen


def test_test_labels_shape_no_threshold(simulation, simulate, cases):
    cases.loc[cases["split"] == "test", "label"] = CLASSES[0]
    changed = simulate(cases).predictions()
    assert list(changed["release"]) == list(simulation.predictions()["release"])


def test_a_single_site(simulate, cases):
    (site,) = simulate(cases.drop(columns="site")).results.sites
    assert (site.role, site.guarantee.holds) == ("train", True)
    assert site.adaptation.verdict == "shadow"


@pytest.mark.parametrize(
    "settings",
    [
        {"model.head": "mean", "training.method": "fedavg", "calibration.score": "aps"},
        {
            "training.batching": "whole",
            "calibration.guarantee": "class",
            "adaptation.method": "none",
        },
        {"calibration.guarantee": "group", "calibration.group": "sex", "calibration.alpha": 0.2},
        {"calibration.guarantee": "overall", "calibration.pac_delta": 0.1},
        {"calibration.miss_weights": {"Subtype A": 0.2}, "calibration.miss_risk": 0.05},
        {"out_of_domain": ["Subtype C"], "calibration.gate": False},
    ],
    ids=lambda settings: "+".join(map(str, settings.values())),
)
def test_each_option_reaches_the_release_that_predicts(simulate, cases, cohort, settings):
    done = simulate(cases, settings)
    new = cases.query("site == 'North' and split == 'test'")
    again = predict(SiteFolder(done.sites["North"]), new, cohort[1], columns=sitecal.Columns())
    expected = done.predictions().query("site == 'North' and split == 'test'")
    assert list(again.table["set"]) == list(expected["set"])
    assert list(again.table["reason"]) == list(expected["reason"])
    stored = again.release.manifest.study.model_dump(mode="json")
    for key, value in settings.items():
        table, _, leaf = key.rpartition(".")
        assert (stored[table] if table else stored)[leaf] == value


def test_t1_t4_t5_ids_and_labels_as_people_write_them(simulate, cases):
    odd = dict(zip(cases.query("split == 'test'")["patient"].unique(), ["007", "7", "1e3", "NA"]))  # noqa: B905
    cases["patient"] = cases["patient"].replace(odd)
    cases.loc[cases["patient"] == "NA", "label"] = ""
    cases.loc[cases["site"] == "South", "label"] = cases["label"].str.lower() + " "
    done = simulate(cases)
    assert done.results.study.classes == CLASSES
    table = done.predictions().set_index("patient")
    assert list(table.loc[list(odd.values()), "label"] == "") == [False, False, False, True]


def test_t5_an_unknown_label_is_refused_by_name(simulate, cases):
    cases.loc[cases["patient"] == cases["patient"][0], "label"] = "mesothelioma"
    with pytest.raises(SitecalError, match="mesothelioma"):
        simulate(cases, {"classes": CLASSES})


def test_t6_missing_slides_are_listed_and_counted(simulate, cases, caplog):
    lost = (cases["site"] == "Outpost") | (cases["patient"] == "synthetic-1-0001")
    cases["slide"] = cases["slide"].mask(lost, cases["slide"] + "-lost")
    done = simulate(cases)
    listed = read_table(done.report.parent / "missing.csv")
    assert sorted(listed["slide"]) == sorted(cases["slide"][lost])
    assert by_name(done)["North"].patients_without_features == 1
    assert f"{lost.sum()} slide(s)" in caplog.text
    assert "'Outpost', which takes no part" in caplog.text


def test_t7_one_patient_at_two_sites_is_refused(simulate, cases):
    twin = cases.iloc[[0]].assign(site="South", slide="another")
    with pytest.raises(SitecalError, match=cases["patient"][0]):
        simulate(pd.concat([cases, twin]))


def test_t7_a_copy_of_a_slide_under_another_patient_is_refused(simulate, cases):
    vectors = pd.DataFrame(np.random.default_rng(0).normal(size=(len(cases), 8)))
    one, other = cases.drop_duplicates("patient").index[:2]
    vectors.loc[other] = vectors.loc[one]
    with pytest.raises(SitecalError, match=f"{cases['slide'][one]} and {cases['slide'][other]}"):
        simulate(cases, features=vectors.assign(slide=cases["slide"]))


def test_t8_a_bad_bag_is_named_before_training_and_nothing_is_left(simulate, cases, tmp_path):
    rng = np.random.default_rng(0)
    vectors = pd.DataFrame(rng.normal(size=(len(cases), 8))).assign(slide=cases["slide"])
    vectors.iloc[5, 2] = np.nan
    stages = []
    with pytest.raises(SitecalError, match=cases["slide"][5]):
        simulate(cases, features=vectors, progress=lambda doing, done: stages.append(doing))
    assert not any("Training" in stage for stage in stages)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda cases: cases.assign(label=""), "No site has patients to train on"),
        (lambda cases: cases.assign(split="test"), "No site has patients to train on"),
        (lambda cases: cases.assign(label=CLASSES[0]), "needs two classes"),
        (lambda cases: cases.iloc[:0], "no rows"),
    ],
)
def test_f5_with_nothing_to_learn_from_nothing_is_saved(simulate, cases, tmp_path, change, cause):
    with pytest.raises(SitecalError, match=cause):
        simulate(change(cases), {"classes": CLASSES})
    assert not (tmp_path / "out").exists()


def test_roles_can_be_chosen(simulate, cases):
    sites = by_name(simulate(cases, roles={"east ": "Calibrate", "West": "train"}))
    assert (sites["East"].role, sites["East"].patients["train"]) == ("calibrate", 0)
    assert sites["West"].patients["train"] > 0
    with pytest.raises(SitecalError, match="'Nowhere', but the sites are 'East'"):
        simulate(cases, roles={"Nowhere": "train"}, out="other")


def test_a_sites_name_stays_text(simulate, cases, tmp_path):
    names = {"North": "../up", "South": "a/b", "East": "a_b", "West": "=1+1", "Outpost": "<i>x</i>"}
    done = simulate(cases.replace({"site": names}))
    assert {folder.parent for folder in done.sites.values()} == {tmp_path / "out" / "sites"}
    assert len(set(done.sites.values())) == 5
    assert "<i>x" not in done.report.read_text()
    assert set(read_table(done.sites["=1+1"] / "predictions.csv")["site"]) == {"'=1+1"}
    assert set(done.predictions()["site"]) == set(names.values())


def test_earlier_results_are_never_overwritten(simulate, cases, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "report.html").write_text("mine")
    with pytest.raises(SitecalError, match="already in use"):
        simulate(cases)
    assert (tmp_path / "out" / "report.html").read_text() == "mine"


@pytest.mark.parametrize(
    ("change", "settings", "notice"),
    [
        (lambda cases: cases.drop(columns="site"), {}, "names no sites"),
        (lambda cases: cases, {"out_of_domain": ["typo"]}, "out-of-domain label 'typo'"),
        (lambda cases: cases.replace({"split": {"": "train"}}), {}, "nobody to calibrate"),
        (lambda cases: cases, {"training.learning_rate": 1e-9}, "no better than guessing"),
        (
            lambda c: c.assign(label=c["label"].mask(c["patient"] == c["patient"][0], "unsure")),
            {},
            "are labelled 'unsure'",
        ),
    ],
)
def test_input_that_is_probably_not_meant_gets_a_notice(
    simulate, cases, caplog, change, settings, notice
):
    simulate(change(cases), settings)
    assert notice in caplog.text


def test_a_mistyped_label_becomes_no_class(simulate, cases):
    first = cases["patient"] == cases["patient"][0]
    cases["label"] = "Type " + cases["label"] + first.map({True: "x", False: ""})
    with pytest.raises(SitecalError, match="may be a slip"):
        simulate(cases)


def test_a_numeric_group_needs_bins(simulate, cases):
    cases["years"] = 30 + cases["patient"].str[-4:].astype(int) % 50
    columns = {"groups": {"age": "years"}}
    with pytest.raises(SitecalError, match="edges of its bins"):
        simulate(cases, columns=columns)
    groups = simulate(cases, {"groups.age": [50]}, columns=columns).results.held_out.groups
    assert [row.labels for row in groups[-1].coverage] == [("under 50",), ("50 and over",)]


def test_a_site_that_could_calibrate_is_told_so(simulate, cases):
    sites = by_name(simulate(cases, roles={"East": "predict"}))
    assert "has 56 labelled patients, but its role (predict)" in sites["East"].guarantee.notes[0]
    assert not any("its role" in note for note in sites["Outpost"].guarantee.notes)


def test_a_simulated_site_remembers_the_names_of_the_columns(simulate, cases, cohort):
    names = {"patient": "Nr", "slide": "Schnitt", "label": "Diagnose", "site": "Klinik"}
    table = cases.rename(columns={**names, "sex": "Geschlecht"})
    done = simulate(table, columns={**names, "groups": {"sex": "Geschlecht"}})
    north = SiteFolder(done.sites["North"])
    full, bare, usual = (
        predict(north, new, cohort[1], columns=sitecal.Columns())
        for new in (table, table[["Nr", "Schnitt"]], cases)
    )
    assert full.table.equals(usual.table) and set(CLASSES) <= set(full.table["label"])
    assert len(full.from_other_sites) == cases.query("site != 'North'")["patient"].nunique()
    assert bare.table["patient"].equals(full.table["patient"]) and not bare.from_other_sites


def test_it_says_who_did_not_train_and_that_there_are_no_patient_ids(simulate, cases, caplog):
    single = cases[cases["label"].isin(CLASSES)].drop_duplicates("patient")
    table = single[["slide", "label"]].assign(site=["Small"] * 39 + ["Large"] * (len(single) - 39))
    done = simulate(table)
    assert "1 site did not train, which takes 40 labelled patients: 'Small' has 39." in caplog.text
    assert "each slide counts as one" in caplog.text and "No patient ids" in done.report.read_text()


def test_alpha_is_an_option_of_its_own():
    assert StudyOptions(alpha=0.05).keywords()["settings"] == {"calibration.alpha": 0.05}
