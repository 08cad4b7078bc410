import hashlib
import json
import shutil
from dataclasses import fields, replace

import h5py
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from sitecal_client.adaptation.adapter import Adapter
from sitecal_client.cases.columns import Columns
from sitecal_client.folder import SiteFolder
from sitecal_client.release.manifest import load_manifest, make_current
from sitecal_client.release.pipeline import Pipeline, load_pipeline, save_pipeline
from sitecal_client.release.predict import predict
from sitecal_client.release.release import load_release
from sitecal_shared.conformal.tuning import Tuning
from sitecal_shared.errors import SitecalError
from tests.small_study import read_table, set_settings


@pytest.fixture
def north(simulation, tmp_path):
    return SiteFolder(shutil.copytree(simulation.sites["North"], tmp_path / "moved"))


@pytest.fixture
def cases(cohort):
    return read_table(cohort[0]).query("site == 'North'")


def run(folder, cases, features, **options):
    return predict(folder, cases, features, columns=Columns(), **options)


def test_a_release_from_before_a_setting_existed_keeps_its_name(north, cases, cohort):
    stored = north.releases / load_release(north).name
    manifest = json.loads((stored / "manifest.json").read_text())
    del manifest["study"]["training"]["weight_decay"]
    (stored / "manifest.json").write_text(content := json.dumps(manifest))
    name = hashlib.sha256(content.encode()).hexdigest()[:16]
    stored.rename(north.releases / name)
    make_current(north, name)

    assert set(run(north, cases.head(3), cohort[1]).table["release"]) == {name}
    assert load_manifest(north).series == name
    assert load_manifest(north).model_copy(update={"parent": name}).name != name


def test_test_patients_get_what_the_study_gave_them(north, cases, cohort, simulation):
    new = cases.query("split == 'test'")[["patient", "slide"]].sample(frac=1, random_state=0)
    found = run(north, new, cohort[1]).table
    expected = simulation.predictions().query("site == 'North' and split == 'test'")
    assert len(found) == 22
    pd.testing.assert_frame_equal(
        found.drop(columns="label"),
        expected.drop(columns="label").reset_index(drop=True),
        check_dtype=False,
        atol=1e-5,
    )


def test_no_label_is_reported_for_whom_the_guarantee_does_not_cover(north, cohort):
    predicted = run(north, read_table(cohort[0]), cohort[1])
    table = predicted.table
    uncovered = table["split"].isin(["train", "tune"]) | ~table["patient"].str.contains("-1-")
    assert set(table["reason"][uncovered]) <= {"no-guarantee", "out-of-domain"}
    assert "no-guarantee" not in set(table["reason"][~uncovered])
    assert (table["decision"][~uncovered] == "report").any()
    assert len(predicted.shaped_the_model) + len(predicted.from_other_sites) == uncovered.sum()


def test_t6_slides_without_features_are_listed(north, cases, cohort):
    absent = pd.DataFrame({"patient": ["new"], "slide": ["not-scanned"]})
    predicted = run(north, pd.concat([cases[["patient", "slide"]], absent]), cohort[1])
    assert predicted.missing.to_numpy().tolist() == [["new", "not-scanned"]]
    assert predicted.without_features == ("new",)


def one_slide(folder, tiles, **attributes):
    folder.mkdir()
    with h5py.File(folder / "s.h5", "w") as file:
        file.create_dataset("features", data=tiles).attrs.update(attributes)
    return pd.DataFrame({"patient": ["p"], "slide": ["s"]}), folder


def test_a_strange_case_is_referred_as_out_of_domain(north, tmp_path):
    tiles = np.random.default_rng(0).normal(0, 1, (30, 64)) + 20
    row = run(north, *one_slide(tmp_path / "new", tiles)).table.iloc[0]
    assert (row["decision"], row["reason"]) == ("refer", "out-of-domain")


@pytest.mark.parametrize(
    ("width", "attributes", "cause"),
    [(65, {}, "width is 65, and was 64"), (64, {"encoder": "uni_v1"}, "encoder is uni")],
)
def test_features_of_another_kind_are_refused(north, tmp_path, width, attributes, cause):
    with pytest.raises(SitecalError, match=cause):
        run(north, *one_slide(tmp_path / "new", np.ones((3, width)), **attributes))


def leaves(tree, path=()):
    if isinstance(tree, dict | list) and tree:
        for key, branch in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from leaves(branch, (*path, key))
    else:
        yield path


def changed_manifests(content):
    for *parents, key in leaves(json.loads(content)):
        branch = tree = json.loads(content)
        for parent in parents:
            branch = branch[parent]
        value = branch[key]
        branch[key] = value + 1 if isinstance(value, int | float) else "other"
        yield json.dumps(tree, indent=1).encode()


def changed_tensors(content):
    tensors = safetensors.numpy.load(content)
    for name, array in tensors.items():
        yield safetensors.numpy.save({**tensors, name: np.nextafter(array, np.inf)})


def test_a_change_to_any_stored_part_refuses_prediction(north, cases, cohort):
    files = [*north.pipelines.glob("*/*"), *north.releases.glob("*/manifest.json")]
    assert len(files) == 3
    for path in files:
        original = path.read_bytes()
        changes = changed_manifests if path.suffix == ".json" else changed_tensors
        for content in changes(original):
            path.write_bytes(content)
            with pytest.raises(SitecalError, match="changed since it was frozen"):
                run(north, cases, cohort[1])
        path.write_bytes(original)
    assert len(run(north, cases, cohort[1]).table) == 110


@pytest.mark.parametrize("part", [field.name for field in fields(Pipeline)])
def test_every_part_of_a_pipeline_is_stored_and_hashed(north, tmp_path, part):
    pipeline = replace(load_release(north).pipeline, adapter={})
    others = {
        "extraction": pipeline.extraction.model_copy(update={"tissue_mask": "other"}),
        "classes": pipeline.classes[::-1],
        "model": pipeline.model.model_copy(update={"head": "mean"}),
        "tuning": Tuning(deferral=0.5),
        "ood_score": "probability",
        "adapter": Adapter(np.zeros(64, np.float32), np.eye(64, 2, dtype=np.float32)).arrays(),
        "posterior": {"precision": np.ones(3, np.float32)},
        "replaced": {"bias": np.ones(3)},
        "style": {"centre": np.ones(3)},
        "tile_filter": {"cutoff": np.ones(1, np.float32)},
    }
    other = others[part] if part in others else getattr(pipeline, part) + 1
    digest = save_pipeline(tmp_path, replace(pipeline, **{part: other}))
    assert digest != save_pipeline(tmp_path, pipeline)
    np.testing.assert_equal(getattr(load_pipeline(tmp_path, digest), part), other)


def test_an_unknown_release_is_refused_with_those_that_exist(north, cases, cohort):
    with pytest.raises(SitecalError, match=load_release(north).name):
        run(north, cases, cohort[1], release_name="../pipelines")


def test_the_certificate_gives_the_guarantee_and_each_labels_error(north, simulation):
    text = " ".join(next(north.releases.glob("*/*.txt")).read_text().split())
    site = next(site for site in simulation.results.sites if site.name == "North")
    assert site.guarantee.sentence in text
    assert site.release in text
    for row in site.held_out.reported_error_by_label:
        assert f"- {row.labels[0]}: {row.rate.count} of {row.rate.total}" in text


def test_a_training_slide_is_known_under_any_id(north, cases, cohort):
    shaped = run(north, cases, cohort[1]).shaped_the_model
    slides = cases[cases["patient"].isin(shaped)][["slide"]] + ".svs"
    for table in (slides, slides.assign(patient="new " + slides["slide"])):
        assert set(run(north, table, cohort[1]).table["decision"]) == {"refer"}


def test_other_sites_are_known_by_the_column_that_the_study_used(north, cohort):
    set_settings(north, columns={"site": "hospital"})
    everyone = read_table(cohort[0]).rename(columns={"site": "Hospital"}).assign(site="kidney")
    assert len(run(north, everyone, cohort[1]).from_other_sites) == 188
    assert not run(north, everyone.drop(columns="Hospital"), cohort[1]).from_other_sites


def test_a_label_that_the_study_does_not_know_is_passed_on(north, cases, cohort):
    two = cases.drop_duplicates("patient")[:2].assign(label=["subtype a", "Sarcoma"])
    assert list(run(north, two, cohort[1]).table["label"]) == ["Subtype A", "Sarcoma"]


def test_slide_vectors_are_refused_by_a_release_of_tiles_but_a_lone_tile_is_not(north, tmp_path):
    table, folder = one_slide(tmp_path / "new", np.ones((1, 64)))
    assert len(run(north, table, folder).table) == 1
    with pytest.raises(SitecalError, match="one vector for each slide, and was tiles"):
        run(north, table, pd.DataFrame(np.ones((1, 64))).assign(slide="s"))
