"""The methods say what was really done."""

import re

import pytest

from sitecal.validation.analysis.analyse import analyse
from sitecal.validation.followed import presets_followed
from sitecal.validation.plan import Design
from sitecal.validation.report.methods import methods_text
from sitecal.validation.report.write import write_report
from sitecal_shared.presets.library import load_preset, preset_names
from sitecal_shared.study import Study
from tests.deploy.validation.studies import validate
from tests.small_study import read_table

UNTRAINED = {"compare": "hospital-only", "settings": {"design.splits": 3}}


def methods_of(study):
    return methods_text(analyse(study.report.parent, study.plan, lambda *_: None))


def test_the_methods_name_the_preset_its_paper_its_departures_and_the_model_as_built(
    cohort, tmp_path
):
    settings = {
        "design.splits": 3,
        "training.rounds": 2,
        "training.steps": 3,
        "training.learning_rate": None,
        "model.hidden": 32,
        "model.attention": None,
        "elimination.rounds": 2,
        "elimination.fewest_tiles": 1,
    }
    variants = [{"name": "Own bias", "settings": {"model.local_bias": True}}]
    study = validate(*cohort, tmp_path, preset="TRUECAM", settings=settings, variants=variants)
    methods = methods_of(study)
    for fact in (
        "preset “truecam”, which is modelled on TRUECAM (“Implementing trust in non-small",
        "model.hidden = 32, model.attention = null, training.rounds = 2 and training.learning_",
        *(f"({n}) {line}" for n, line in enumerate(load_preset("truecam").departures, 1)),
        "head “abmil” (hidden = 32; input_dropout = 0.1; dropout = 0.25; attention = 24)",
        "random_features = 2048",
        "A round had 3 steps, each on a batch of 3 over all sites",
        f"learning rate began at {1e-3 * (3 / 64) ** 0.5:.3g} ",
        "aiming at 60% of each slide’s tiles",
        "compared with 1 variant on the same patients and splits. “Own bias” had model.local_bias",
    ):
        assert fact in methods
    assert 50 < float(re.search(r"tiles, ([\d.]+)% were dropped", methods)[1]) <= 62
    assert "slides were split" not in methods


def test_a_preset_is_cited_wherever_it_is_named_and_each_departure_once(cohort, tmp_path):
    variants = [{"name": "T", "preset": "truecam-transmil"}]
    study = validate(
        *cohort,
        tmp_path,
        study={"preset": "truecam"},
        preset="truecam-protocol",
        variants=variants,
        **UNTRAINED,
    )
    methods = methods_of(study)
    assert "The study used sitecal’s preset “truecam”," in methods
    assert "In place of the preset’s values it had design.repeats = 1." in methods
    assert "The variant “T” used sitecal’s preset “truecam-transmil”, which is modelled" in methods
    assert "also departs from the published method as follows. (1) TransMIL trains" in methods
    assert methods.count("Training is federated") == 1


@pytest.mark.parametrize("name", preset_names())
def test_a_preset_that_departs_from_a_paper_names_it(name):
    (followed,) = presets_followed([name], None, None, Study(classes=("a", "b")), Design())
    assert bool(followed.papers) == bool(followed.departures)


def test_without_patient_ids_every_output_says_that_slides_were_split(cohort, tmp_path):
    table = read_table(cohort[0]).drop(columns="patient")
    validate(table, cohort[1], tmp_path, **UNTRAINED)
    summary = write_report(tmp_path, lambda *_: None)
    methods = (tmp_path / "methods.txt").read_text()
    assert f"We studied {(table['label'] != '').sum()} labelled slides (" in methods
    header = (tmp_path / "report.html").read_text().partition('id="summary"')[0]
    for text in (summary, methods, header):
        assert "slides were split, not patients" in text
        assert "flatters accuracy and coverage" in text
    assert "Split by slide" in (tmp_path / "figures/training.svg").read_text()
