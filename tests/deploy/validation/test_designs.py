import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import sitecal
from sitecal.validation.variants import changed_study, combined, named_arms
from sitecal_shared.errors import SitecalError
from sitecal_shared.presets.library import preset_names
from sitecal_shared.settings_file import with_changes
from sitecal_shared.study import Study
from tests.deploy.validation.studies import PLAIN, validate
from tests.small_study import QUICK, read_table

UNTRAINED = {"compare": "hospital-only"}


def test_shuffled_labels_fall_to_chance_and_stay_covered(cohort, tmp_path):
    settings = QUICK | PLAIN | {"design.splits": 200}
    study = sitecal.validate(
        *cohort,
        tmp_path,
        settings=settings,
        columns={"split": ""},
        shuffle_labels=True,
        compare="federated",
        repeats=3,
        workers=1,
        synthetic=True,
    )
    rows = study.scores().query("split == 'calibrate'")
    auroc = roc_auc_score(rows["label"], rows.filter(regex="^p:"), multi_class="ovr")
    assert 0.42 < auroc < 0.58
    assert study.report.is_file()
    results = pd.read_csv(tmp_path / "results.csv")
    coverage = results.query("metric == 'coverage' and alpha == 0.1 and scope == 'hospital'")
    own = coverage.query("rule == 'own' and population == 'held out' and hospital != 'Outpost'")
    assert set(own["hospital"]) == {"North", "South", "East", "West"}
    assert (own["estimate"] >= 0.9 - 3 * own["monte_carlo_error"]).all()
    assert own["estimate"].mean() < 0.99  # giving every label would pass the line above


def test_a_fold_column_tests_each_patient_once(cohort, tmp_path):
    table = read_table(cohort[0]).query("label != ''")
    table["CV"] = pd.factorize(table["patient"])[0] % 3 + 1.0
    study = validate(table, cohort[1], tmp_path, fold_column="cv", repeats=None, **UNTRAINED)
    rows = study.scores()
    held_out = rows[rows["split"] != "tune"].set_index("patient")
    assert held_out["repeat"].to_dict() == dict(zip(table["patient"], table["CV"] - 1, strict=True))
    assert held_out.index.is_unique
    assert 0.15 < (rows["split"] == "tune").sum() / (2 * len(held_out)) < 0.3


def test_supplied_test_patients_never_calibrate(cohort, tmp_path):
    table = read_table(cohort[0]).query("label != ''")
    table["split"] = np.where(pd.factorize(table["patient"])[0] % 5, "", "test")
    rows = validate(table, cohort[1], tmp_path, repeats=2, **UNTRAINED).scores()
    for _, own in rows.groupby("repeat"):
        assert set(own["patient"][own["split"] == "test"]) == set(
            table["patient"][table["split"] == "test"]
        )
        assert (own["split"] == "calibrate").any()


def test_clam_splits_are_the_same_in_both_commands(cohort, tmp_path):
    table = read_table(cohort[0]).query("label != ''")
    part = pd.factorize(table["patient"])[0] % 5
    chosen = {"train": part < 2, "val": part == 2, "test": part == 3}
    lists = {name: pd.Series(table["slide"][rows].to_numpy()) for name, rows in chosen.items()}
    pd.DataFrame(lists).to_csv(file := tmp_path / "splits_0.csv")
    rows = validate(*cohort, tmp_path / "v", splits=file, settings=PLAIN).scores()
    tested = rows[rows["split"] == "calibrate"].set_index("patient").sort_index()
    assert set(tested.index) == set(table["patient"][chosen["test"]])
    assert set(rows["patient"][rows["split"] == "tune"]) == set(table["patient"][chosen["val"]])

    simulation = sitecal.simulate(*cohort, tmp_path / "s", splits=file, settings=QUICK | PLAIN)
    simulated = simulation.predictions().query("split == 'calibrate'").set_index("patient")
    np.testing.assert_allclose(
        tested.filter(regex="^p:"), simulated.sort_index().filter(regex="^p_"), atol=1e-5
    )


def test_another_feature_folder_is_paired_on_the_slides_that_both_have(cohort, tmp_path):
    other = shutil.copytree(cohort[1], tmp_path / "other")
    lost = min(other.glob("*.h5"))
    lost.unlink()
    (tmp_path / "variants.toml").write_text('[[variants]]\nname = "Other"\nfeatures = "other"')
    study = validate(*cohort, tmp_path / "out", variants=tmp_path / "variants.toml", **UNTRAINED)
    assert study.plan.variant("Other").features == "other"
    assert list(read_table(tmp_path / "out" / "missing.csv")["slide"]) == [lost.stem]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"compare": "federated,central"}, "Cannot compare 'central'"),
        ({"not_hospitals": "Elsewhere"}, "'Elsewhere', but the sites are"),
        ({"preset": "truecom"}, "no preset 'truecom'"),
        ({"repeats": 0}, "repeats"),
        ({"settings": {"design.train": 0.9}}, "nobody to hold out"),
        ({"variants": [{"name": "default"}]}, "Two variants are called"),
        ({"variants": [{"name": "A", "settings": {"model.hed": "mean"}}]}, "variant 'A'"),
        ({"variants": [{"name": "A", "settings": {"classes": ["x", "y"]}}]}, "be paired"),
        ({"variants": [{"name": "A", "preset": "heads"}]}, "describes a comparison"),
        ({"fold_column": "fold"}, "Cannot find the fold column"),
        ({"roles": dict.fromkeys(("North", "South", "East"), "calibrate")}, "cannot train"),
    ],
)
def test_a_bad_request_is_refused_and_leaves_nothing(cohort, tmp_path, options, message):
    with pytest.raises(SitecalError, match=message):
        validate(*cohort, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", preset_names())
def test_every_preset_describes_valid_and_different_studies(name):
    preset = combined([name], None)
    base = Study.model_validate(with_changes({"classes": ["a", "b"]}, preset.settings))
    studies = [base, *(changed_study(base, variant) for variant in preset.variants)]
    assert len({study.model_dump_json() for study in studies}) == len(studies)
    for written in (preset, *preset.variants):
        assert len(named_arms(written.compare)) == len(written.compare)


def test_a_study_file_builds_on_its_preset():
    study = Study.model_validate(
        {"classes": ["a", "b"], "preset": "truecam-conch", "model": {"hidden": 64}}
    )
    assert (study.model.output, study.model.kernel, study.model.hidden) == ("sngp", "linear", 64)


def test_a_study_that_is_told_of_no_patient_column_reads_none_outside_either(cohort, tmp_path):
    slides = read_table(cohort[0])["slide"][:3]
    (features := tmp_path / "outside").mkdir()
    for slide in slides:
        source = next(cohort[1].glob(f"{slide}.*"))
        shutil.copy(source, features / f"other-{source.name}")
    outside = pd.DataFrame({"patient": "one person", "slide": "other-" + slides})
    study = validate(
        *cohort,
        tmp_path / "out",
        columns={"patient": ""},
        outside_cases=outside,
        outside_features=features,
        settings=PLAIN | {"training.rounds": 1},
    )
    assert not study.plan.has_patient_ids
    assert set(study.scores().query("split == 'outside'")["patient"]) == set(outside["slide"])
