import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from typer.testing import CliRunner

from sitecal import Calibrated, SitecalError, calibrate
from sitecal.cli.main import app

CLASSES = ["A", "B", "C"]
# How well the model tells the classes apart at each synthetic site.
SKILL = {"Easy": 4.0, "Hard": 1.5}


def predictions(patients, seed=0, skill=SKILL):
    rng = np.random.default_rng(seed)
    sites = np.repeat(list(skill), patients)
    labels = rng.integers(3, size=len(sites))
    signal = np.eye(3)[labels] * np.array([skill[site] for site in sites])[:, None]
    probabilities = softmax(signal + rng.normal(size=signal.shape), axis=1)
    return pd.DataFrame(
        {
            "patient": [f"{seed}-{number:05}" for number in range(len(sites))],
            "site": sites,
            "label": np.array(CLASSES)[labels],
            "sex": rng.choice(["female", "male"], len(sites)),
            **{f"p_{name}": p for name, p in zip(CLASSES, probabilities.T, strict=True)},
        }
    )


def covered(table):
    sets = table["set"].str.split("|")
    return pd.Series([y in own for y, own in zip(table["label"], sets, strict=True)], table.index)


def command(*words):
    return CliRunner().invoke(app, ["calibrate", *map(str, words)], catch_exceptions=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("calibrate")
    predictions(150).to_csv(root / "table.csv", index=False)
    assert command(root / "table.csv", "--out", root / "out", "--model", "v3").exit_code == 0
    return root / "out"


def test_each_site_is_covered_by_its_own_threshold_and_not_by_a_shared_one():
    overall, new = {"calibration.guarantee": "overall"}, predictions(4000, seed=1)
    own = calibrate(predictions(2000), settings=overall).predict(new)
    assert covered(own).groupby(own["site"]).mean().between(0.88, 0.92).all()
    pooled = calibrate(predictions(2000).drop(columns="site"), settings=overall)
    assert covered(pooled.predict(new[new["site"] == "Hard"])).mean() < 0.85


def test_a_threshold_is_the_score_of_the_right_rank(folder):
    table = predictions(150).query("site == 'Hard' and label == 'B'")
    scores, rank = np.sort(1 - table["p_B"]), -(-(len(table) + 1) * 9 // 10)
    found = calibrate(predictions(150), settings={"calibration.guarantee": "class"})
    assert found.thresholds.sites["Hard"].thresholds[0][1] == scores[rank - 1]
    written = pd.read_csv(folder / "thresholds.csv").set_index(["site", "class"])["threshold"]
    assert written["Hard", "B"] >= scores[rank - 1] - 1e-15


def test_the_folder_holds_certificates_fairness_and_a_report(folder):
    results = Calibrated.load(folder).results
    text = " ".join((folder / "calibration-certificate.txt").read_text().split())
    assert all(site.guarantee.sentence in text for site in results.sites) and "Model: v3" in text
    assert [group.name for group in results.held_out.groups] == ["sex"]
    assert results.sites[0].guarantee.gate == "none"
    report = (folder / "report.html").read_text()
    assert "Hard" in report and "Trained by" not in report


def test_stored_thresholds_decide_new_rows_as_fresh_ones_do(folder, tmp_path):
    new = predictions(30, seed=2).drop(columns=["label", "sex"])
    new.iloc[::-1, ::-1].to_csv(tmp_path / "new.csv", index=False, sep=";", decimal=",")
    command(tmp_path / "new.csv", "--using", folder, "--out", tmp_path / "sets.csv")
    written = pd.read_csv(tmp_path / "sets.csv", keep_default_na=False)
    expected = calibrate(predictions(150)).predict(new)
    assert written["set"].tolist() == expected["set"].tolist()
    assert set(written["decision"]) == {"report", "refer"}


def test_a_site_that_never_calibrated_gets_no_report(folder):
    new = predictions(5, skill={"easy ": 9.0, "Elsewhere": 9.0})
    reasons = Calibrated.load(folder).predict(new).groupby("site")["reason"].agg(set)
    assert reasons.to_dict() == {"Easy": {"single"}, "Elsewhere": {"no-guarantee"}}


def test_rows_without_a_site_need_one(folder):
    calibrated, new = Calibrated.load(folder), predictions(5).drop(columns="site")
    with pytest.raises(SitecalError, match="--site"):
        calibrated.predict(new)
    assert set(calibrated.predict(new, site="hard")["site"]) == {"Hard"}


def test_only_calibration_patients_move_a_threshold(tmp_path):
    others = predictions(40, seed=3, skill={"Easy": -3.0})
    others["split"] = np.resize(["train", "test"], 40)
    unlabelled = predictions(5, seed=4).assign(label="")
    found = calibrate(pd.concat([predictions(150), others, unlabelled]), tmp_path / "out")
    alone = calibrate(predictions(150)).thresholds.sites["Easy"]
    assert found.thresholds.sites["Easy"].thresholds == alone.thresholds
    assert found.results.test.patients == 20 and found.results.test.coverage.value < 0.3
    rows = pd.read_csv(tmp_path / "out" / "predictions.csv")
    assert set(rows.query("split == 'train'")["reason"]) == {"no-guarantee"}
    assert (rows["split"] == "predict").sum() == 10


def test_an_out_of_domain_score_gives_a_gate_that_new_rows_must_meet():
    found = calibrate(predictions(100).assign(ood_score=np.linspace(0, 1, 200)))
    new = predictions(1, seed=1)
    assert set(found.predict(new.assign(ood_score=5))["reason"]) == {"out-of-domain"}
    with pytest.raises(SitecalError, match="ood_score"):
        found.predict(new)


def test_groups_can_be_binned_and_given_their_own_thresholds():
    table = predictions(300).assign(age=np.resize([40, 70], 600))
    changes = {"groups.age": [60.0], "calibration.guarantee": "group", "calibration.group": "age"}
    found = calibrate(table, settings=changes)
    assert set(found.thresholds.study.groups) == {"sex", "age"}
    assert len(found.thresholds.sites["Easy"].thresholds) == 3
    assert len(found.predict(table.drop(columns="sex"))) == 600


def test_nothing_is_overwritten(folder):
    table = folder.parent / "table.csv"
    with pytest.raises(SitecalError, match="already in use"):
        calibrate(table, folder)
    for target in (table, folder / "predictions.csv", folder / "thresholds.csv"):
        with pytest.raises(SitecalError, match="would be lost"):
            command(table, "--using", folder, "--out", target)


def test_it_never_imports_torch(folder, tmp_path):
    script = (
        "import sys, sitecal; sitecal.calibrate(*sys.argv[1:]); sitecal.plan();"
        "print(sorted({'torch', 'flwr', 'sklearn'} & set(sys.modules)))"
    )
    arguments = [sys.executable, "-c", script, folder.parent / "table.csv", tmp_path / "out"]
    assert subprocess.run(arguments, capture_output=True, text=True).stdout.strip() == "[]"


def test_hospitals_are_never_pooled_unasked():
    table = predictions(30).rename(columns={"site": "Hospital"})
    with pytest.raises(SitecalError, match="'Hospital' may name hospitals"):
        calibrate(table)
    assert list(calibrate(table, columns={"site": "hospital"}).thresholds.sites) == list(SKILL)
    pooled = calibrate(table, columns={"site": ""})
    with pytest.raises(SitecalError, match="may name hospitals"):
        pooled.predict(table)


def test_clams_file_takes_names_and_sites_from_elsewhere():
    whole = predictions(30).assign(slide_id=lambda table: "s" + table["patient"])
    clam = whole[["slide_id"]].assign(
        Y=whole["label"].map(CLASSES.index).astype(float),
        **{f"p_{number}": whole[f"p_{name}"] for number, name in enumerate(CLASSES)},
    )
    details = whole[["slide_id", "patient", "site", "sex"]][::-1]
    named = {name: f"p_{number}" for number, name in enumerate(CLASSES)}
    joined = calibrate(clam, cases=details, probability_columns=named)
    assert joined.thresholds == calibrate(whole).thresholds
    with pytest.raises(SitecalError, match="has no slide 's0-00059'"):
        calibrate(clam, cases=details[1:])
    with pytest.raises(SitecalError, match="more than one site"):
        calibrate(clam, cases=pd.concat([details, details.assign(site="Other")]))


def test_a_split_column_that_leaves_nobody_to_calibrate_is_refused():
    with pytest.raises(SitecalError, match="nobody to calibrate"):
        calibrate(predictions(30).assign(split=["val", "test"] * 30))


def test_two_swapped_columns_of_three_are_noticed(caplog):
    calibrate(predictions(60).rename(columns={"p_A": "p_C", "p_C": "p_A"}))
    assert "below chance for 'C', 'A'" in caplog.text


def test_rounding_that_stops_every_report_is_explained(caplog):
    table = predictions(300, skill={"Sharp": 1.0})
    shares = table.filter(like="p_") ** 8
    table[shares.columns] = shares.div(shares.sum(axis="columns"), axis="index")
    calibrate(table)
    assert not caplog.text
    found = calibrate(table.round(2))
    zeros = sum(row[f"p_{row['label']}"] == 0 for row in table.round(2).to_dict("records"))
    assert found.results.held_out.referred.value == 1
    assert f"{zeros} patient(s) have a probability of exactly 0" in caplog.text
    assert "'Sharp'" in caplog.text and "all their digits" in caplog.text


def test_a_label_that_the_model_lacks_can_be_called_out_of_domain(folder):
    table = predictions(50)
    table.loc[[0, 99], "label"] = ["Y", "Z"]
    with pytest.raises(SitecalError, match=r"""--set 'out_of_domain=\["Y", "Z"\]'""") as refusal:
        calibrate(table)
    assert "site.toml" not in str(refusal.value)
    assert calibrate(table, settings={"out_of_domain": ["Y", "Z"]}).results.sites
    assert {"Y", "Z"} < set(Calibrated.load(folder).predict(table)["label"])


def test_columns_may_be_called_as_the_labels_are():
    whole = predictions(60)
    for table in (whole, whole[whole["label"] != CLASSES[-1]]):
        bare = table.rename(columns=lambda name: name.removeprefix("p_")).assign(purity=0.5)
        if table is not whole:
            bare = bare.drop(columns="purity")
        assert calibrate(bare).thresholds == calibrate(table).thresholds
    with pytest.raises(SitecalError, match="Cannot find the probabilities"):
        calibrate(whole[["patient", "label"]].join(pd.get_dummies(whole["label"], dtype=int)))


def test_the_certificate_gives_the_true_cause_of_having_no_domain_check():
    causes = {True: "the table has no ood_score column", False: "the study turns it off"}
    for gate, cause in causes.items():
        site = calibrate(predictions(30), settings={"calibration.gate": gate}).results.sites[0]
        (note,) = (note for note in site.guarantee.notes if "domain check" in note)
        assert cause in note


def test_the_report_says_when_there_are_no_patient_ids(folder, tmp_path):
    calibrate(predictions(30).drop(columns="patient"), tmp_path / "out")
    assert "No patient ids" in (tmp_path / "out" / "report.html").read_text()
    assert "No patient ids" not in (folder / "report.html").read_text()
