"""label_level = "item", on synthetic bags."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

import sitecal
from sitecal_client.adaptation.patients import adaptation_patients
from sitecal_client.cases.cohort import build_cohort
from sitecal_client.cases.items import representatives
from sitecal_client.cases.splits import assign_splits
from sitecal_client.cases.table import read_cases
from sitecal_client.folder import SiteFolder
from sitecal_client.release.basis import load_basis
from sitecal_client.release.release import load_release
from sitecal_shared.conformal.patients import ItemScores
from sitecal_shared.errors import SitecalError
from sitecal_shared.roles import Role, Split
from sitecal_shared.study import Study
from tests.small_study import QUICK, read_table

ITEMS = Study(classes=("a", "b", "c"), label_level="item")


def cohort_of(labels_by_patient):
    rows = [
        (f"P{patient:03}", f"P{patient}-{item}", label)
        for patient, labels in enumerate(labels_by_patient)
        for item, label in enumerate(labels)
    ]
    frame = pd.DataFrame(rows, columns=["patient", "slide", "label"])
    return build_cohort(read_cases(frame, items=True), ITEMS)


def test_items_keep_their_own_labels_and_a_blank_stays_blank():
    cohort = cohort_of([["a", "b", ""], ["c"]])
    assert (cohort.labels.tolist(), cohort.owners.tolist()) == ([0, 1, -1, 2], [0, 0, 0, 1])


def test_without_the_setting_a_second_label_is_refused_with_that_cure():
    frame = pd.DataFrame({"patient": ["P", "P"], "slide": ["1", "2"], "label": ["a", "b"]})
    with pytest.raises(SitecalError, match='label_level = "item"'):
        read_cases(frame)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.lists(st.lists(st.sampled_from("aaabc"), min_size=1, max_size=9), min_size=1, max_size=20)
)
def test_sums_count_each_patient_exactly_once(labels):
    cohort = cohort_of(labels)
    chosen = representatives(cohort, np.arange(len(cohort)), b"key")
    assert cohort.owners[chosen].tolist() == list(range(len(labels)))


def test_many_items_do_not_make_a_small_site_a_training_one():
    assignment = assign_splits(cohort_of([["a", "b"] * 10] * 12), key=b"k", fewest_to_calibrate=9)
    assert assignment.role is Role.CALIBRATE


def test_nobody_adapts_on_the_unlabelled_item_of_a_patient_who_calibrates():
    cohort = cohort_of([["a", ""]] * 20 + [["", ""]] * 20)
    assignment = assign_splits(cohort, key=b"k", fewest_to_calibrate=9)
    adapts = cohort.owners[adaptation_patients(cohort, assignment, b"k")]
    assert len(adapts) == 20 and len(set(adapts)) == 10 and adapts.min() >= 20


@pytest.mark.parametrize(
    "section",
    [{"calibration": {"max_error": 0.1}}, {"calibration": {"pac_delta": 0.1}}, {"publication": {}}],
)
def test_what_counts_only_patients_is_refused_at_the_start(section):
    with pytest.raises(ValidationError, match='cannot go with label_level = "item"'):
        Study(classes=("a", "b"), label_level="item", **section)


def test_a_study_of_bags_splits_and_counts_by_patient_and_predicts_by_item(cohort, tmp_path):
    cases = read_table(cohort[0]).query("site in ('North', 'South', 'East')")[
        ["site", "slide", "label"]
    ]
    cases["patient"] = cases["site"] + (cases.groupby("site").cumcount() // 2).astype(str)
    cases.loc[cases.index[::14], "label"] = ""
    roles = dict.fromkeys(cases["site"], "train")
    settings = QUICK | {"label_level": "item"}
    done = sitecal.simulate(cases, cohort[1], tmp_path / "out", settings=settings, roles=roles)
    folder, predictions = (
        SiteFolder(done.sites["North"]),
        done.predictions().query("site == 'North'"),
    )

    splits = read_table(folder.root / "splits.csv")
    assert splits.query("split != 'predict'").groupby("patient")["split"].nunique().max() == 1
    trained = predictions[predictions["patient"].isin(splits.query("split == 'train'")["patient"])]
    assert len(trained) and (trained["decision"] == "refer").all()

    calibrating = predictions.query("split == 'calibrate'")
    assert (
        calibrating["slide"].is_unique
        and calibrating.groupby("patient")["label"].nunique().max() == 2
    )
    north = next(site for site in done.results.sites if site.name == "North")
    patients = calibrating["patient"].nunique()
    assert north.patients[Split.CALIBRATE] == north.held_out.referred.total == patients
    basis = load_basis(folder, load_release(folder).name)
    assert isinstance(basis.scores, ItemScores) and len(set(basis.scores.patient)) == patients
