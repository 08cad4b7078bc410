"""What subtracting two studies gives away of a patient who is alone in their class."""

import h5py
import numpy as np
import pandas as pd
import pytest

from sitecal.demo.hospitals import CLASSES, Hospital, write_hospitals
from sitecal_client.daily.erasure.forget import forget
from sitecal_client.daily.store import Store
from sitecal_server.federation import Federation
from sitecal_server.rounds.statistics import gather_statistics
from sitecal_server.rounds.study import run_study
from tests.small_study import direct_link, propose, set_settings, site_folders

HOSPITALS = tuple(
    Hospital(name, 110, (0.45, 0.3, 0.25), style=1.0, ambiguity=0.7)
    for name in ("North", "South", "East", "West")
)
FIRST = ["North", "South", "East"]
CROWD = 7  # 11 patients are expected, and one draw in 64 dimensions may give fewer
COMMON, LONE = CLASSES[0], CLASSES[2]


@pytest.fixture(scope="module")
def hospitals(tmp_path_factory):
    cases, features = write_hospitals(tmp_path_factory.mktemp("hospitals"), HOSPITALS, seed=2)
    table = pd.read_csv(cases).drop_duplicates("patient")
    table.assign(split=table["split"].fillna("train")).to_csv(cases, index=False)
    return cases, features


@pytest.fixture
def folders(hospitals, tmp_path):
    made = site_folders(hospitals, tmp_path, only=FIRST)
    for folder in made.values():
        set_settings(folder, policy__allow_changed_cohort=True)  # to sum with one site more
    return made


def table_of(folder):
    return pd.read_parquet(folder.root / "cases.parquet")


def training(folder, label, number):
    table = table_of(folder)
    return table[(table["label"] == label) & (table["split"] == "train")][:number]


def move(folder, rows, **cells):
    table = table_of(folder)
    table.loc[rows.index, list(cells)] = list(cells.values())
    table.to_parquet(folder.root / "cases.parquet")


def heard(folders, **settings):
    """All that the coordinator hears: each step's first totals, and what it makes of them."""
    federation, first = Federation(direct_link(folders), propose(folders, **settings)), {}

    def total(step, total=federation.sum):
        first.setdefault(step.name, found := total(step))
        return found

    federation.sum = total
    return first, gather_statistics(federation)


def class_sums(folders, **settings):
    """Of the embeddings as they are in the files."""
    totals, statistics = heard(folders, **settings)
    weights = totals["moments"]["weights"]
    return totals["class-sums"]["sums"] * statistics.scale + np.outer(weights, statistics.mean)


def error_in_patients(hospitals, guess, patient):
    """The guess's squared error, as a multiple of the variance among patients of a class."""
    cases, features = hospitals

    def embedding(slide):
        with h5py.File(features / f"{slide}.h5") as file:
            return file["features"][:].astype(float).mean(axis=0)

    table = pd.read_csv(cases)
    others = np.array([embedding(slide) for slide in table["slide"][table["label"] == LONE]])
    # With the class's mean taken out, since a guesser knows it.
    design = others.mean(axis=0)[:, None]
    error = np.linalg.lstsq(design, guess - embedding(patient["slide"].item()))[1].item()
    return error / others.var(axis=0).sum()


def test_one_new_patient_of_a_class_is_hidden_among_others(hospitals, folders):
    north = folders["North"]
    lone, crowd = training(north, LONE, 1), training(north, COMMON, 11)
    move(north, pd.concat([lone, crowd]), split="test")
    before = class_sums(folders)
    move(north, pd.concat([lone, crowd]), split="train")
    assert error_in_patients(hospitals, (class_sums(folders) - before)[2], lone) > CROWD


def test_so_is_a_new_sites_only_patient_of_a_class(hospitals, folders, tmp_path):
    before = class_sums(folders)
    west = site_folders(hospitals, tmp_path / "later", only=["West"])["West"]
    move(west, training(west, LONE, None)[1:], split="test")
    guess = (class_sums(folders | {"West": west}) - before)[2]
    assert error_in_patients(hospitals, guess, training(west, LONE, 1)) > CROWD


def test_so_is_one_between_two_later_studies(hospitals, folders):
    north = folders["North"]
    lone, crowd = training(north, LONE, 1), training(north, COMMON, 22)
    heard(folders)
    move(north, crowd[:11], split="test")
    before = class_sums(folders)
    move(north, pd.concat([lone, crowd]), split="test")
    assert error_in_patients(hospitals, (before - class_sums(folders))[2], lone) > CROWD


def test_a_first_study_and_its_repeat_count_everyone_once(folders):
    for seed in (0, 1):
        totals, _ = heard(folders, seed=seed)
        assert (totals["moments"]["weights"] == totals["counts"]["counts"]).all()


def test_a_class_keeps_its_weights_until_it_changes_so_that_averaging_gains_nothing(folders):
    first = class_sums(folders)
    crowd = training(folders["North"], COMMON, 22)
    move(folders["North"], crowd[:11], split="test")
    second = class_sums(folders)
    move(folders["North"], crowd, split="test")
    assert class_sums(folders, seed=1)[2] == pytest.approx(second[2], abs=1e-4)
    assert second[2] != pytest.approx(first[2], abs=0.1)


def test_a_forgotten_patient_is_hidden_too(hospitals, folders):
    lone, before = training(folders["North"], LONE, 1), class_sums(folders)
    forget(Store(folders["North"]), lone["patient"].item())
    totals, _ = heard(folders)
    assert (totals["moments"]["weights"] != totals["counts"]["counts"]).all()
    assert error_in_patients(hospitals, (before - class_sums(folders))[2], lone) > CROWD


def test_a_class_too_small_to_reweight_has_no_mean_and_still_trains(folders):
    rare = training(folders["North"], COMMON, 15)
    move(folders["North"], rare, label="Rare")
    classes = [*CLASSES, "Rare"]
    assert list(heard(folders, classes=classes)[1].style.classes) == [0, 1, 2, 3]
    move(folders["South"], training(folders["South"], COMMON, 11), split="test")
    assert not heard(folders, classes=classes)[0]["class-sums"]["sums"][-1].any()

    known = run_study(direct_link(folders), propose(folders, classes=classes)).checkpoint
    assert list(known.statistics.style.classes) == [0, 1, 2]
    assert known.statistics.counts[-1] == 15
