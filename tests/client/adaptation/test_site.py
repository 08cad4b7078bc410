from dataclasses import replace

import numpy as np
import pytest

from sitecal_client.adaptation import adacontrast, site
from sitecal_client.release.scoring import pipeline_task
from sitecal_shared.conformal.calibration import conformalize
from sitecal_shared.conformal.federation import federation_floors
from sitecal_shared.conformal.grid import BINS
from sitecal_shared.conformal.patients import Scores
from sitecal_shared.roles import AdaptationVerdict as Verdict
from sitecal_shared.settings.adaptation import METHODS, AdaptationSettings
from sitecal_shared.study import Study
from tests.client.adaptation.world import (
    CLASS_AXIS,
    NEW_STYLE,
    accuracy,
    hospital,
    probabilities,
    simulate,
    training_hospitals,
)

HARMLESS_STYLE = NEW_STYLE - 2 * CLASS_AXIS
AWKWARD = {"95% of one class": (95, 5), "one class": (0, 60), "12 patients": (6, 6)}


def gains(world, counts, style, part="pipeline", draws=8, **settings):
    """On later patients of the same site, for each of several samples to adapt on."""
    later = world.patients(20 * np.array(counts), style, seed=99)
    samples = (world.patients(counts, style, seed) for seed in range(draws))
    adapted = (world.adapt(sample, **settings) for sample in samples)
    return np.array([world.gain(getattr(one, part), later) for one in adapted])


@pytest.mark.parametrize("style", [0, HARMLESS_STYLE, NEW_STYLE], ids=["same", "mild", "strong"])
@pytest.mark.parametrize("counts", AWKWARD.values(), ids=AWKWARD)
def test_an_awkward_site_is_not_harmed(world, counts, style):
    found = gains(world, counts, style)
    assert found.mean() >= -0.005
    assert found.min() >= -0.02


@pytest.mark.parametrize("counts", [(95, 5), (0, 60)])
def test_taking_a_class_mix_for_a_style_harms_and_the_guard_stops_it(world, counts):
    blind = {"method": "tent", "renormalise": True, "steps": 0, "draws": 3}
    assert gains(world, counts, HARMLESS_STYLE, "candidate", **blind).max() < -0.2
    assert not gains(world, counts, HARMLESS_STYLE, **blind).any()


@pytest.mark.parametrize("counts", [(50, 50), (75, 25)])
def test_a_pure_style_shift_is_adapted_and_gains(world, counts):
    assert gains(world, counts, NEW_STYLE).min() > 0.1


def test_a_study_adapts_a_new_site_without_labels(tmp_path):
    cases, features = hospital("New", (50, 50), NEW_STYLE, np.random.default_rng(0))
    found = simulate([*training_hospitals(), (cases.assign(label=""), features)], tmp_path / "out")
    (new,) = (one for one in found.results.sites if one.name == "New")
    said = found.predictions().set_index("patient").loc[cases["patient"]]
    assert new.adaptation.verdict is Verdict.APPLIED
    assert ((said["p_B"] > 0.5).to_numpy() == (cases["label"] == "B").to_numpy()).mean() > 0.85


def test_a_training_site_adapts_without_scoring_its_training_patients(world, monkeypatch):
    patients, scored = world.patients((80, 40), NEW_STYLE), set()
    task = pipeline_task(world.source, patients)
    score = task.score

    def watched(model, rows, **how):
        scored.update(rows.tolist())
        return score(model, rows, **how)

    monkeypatch.setattr(task, "score", watched)
    _, evidence = site.member_candidate(
        world.source,
        patients,
        AdaptationSettings(),
        task=task,
        training=np.arange(60),
        tuning=np.arange(60, 120),
        class_weights=np.ones(2),
        seed=0,
    )
    assert scored == set(range(60, 120))
    assert evidence.direction == 1


def test_a_few_labels_settle_what_the_embeddings_cannot(world):
    """Class A, moved exactly onto class B, is a site of class B until someone looks."""
    patients = world.patients((60, 0), 3.5 * CLASS_AXIS)
    assert accuracy(world.adapt(patients).pipeline, patients) < 0.3
    assert accuracy(world.adapt(patients, labelled=10).pipeline, patients) > 0.85


def test_a_corrupt_bag_does_not_drag_the_rest(world):
    style = np.tile(NEW_STYLE, (100, 1))
    style[0] += 500 * CLASS_AXIS
    patients = world.patients((50, 50), style)
    assert world.gain(world.adapt(patients).pipeline, patients) > 0.05


def test_no_label_is_read_but_those_given(world):
    patients = world.patients((40, 40), NEW_STYLE)
    labels = np.r_[patients.cohort.labels[:10], 1 - patients.cohort.labels[10:]]
    flipped = replace(patients, cohort=replace(patients.cohort, labels=labels))
    first, second = (world.adapt(one, labelled=10) for one in (patients, flipped))
    assert first.outcome == second.outcome
    np.testing.assert_equal(first.candidate.adapter, second.candidate.adapter)


@pytest.mark.parametrize("method", sorted(set(METHODS) - {"none"}))
def test_each_method_gains_on_a_style_shift(world, method):
    settings = {"method": method, "renormalise": True, "steps": 10, "learning_rate": 0.005}
    assert gains(world, (50, 50), NEW_STYLE, draws=1, **settings) > 0.1


@pytest.mark.parametrize("method", ["causal", "tent"])
def test_entropy_steps_make_predictions_more_confident(world, method):
    patients = world.patients((50, 50), HARMLESS_STYLE)
    before, after = (
        probabilities(world.adapt(patients, method=method, steps=steps).candidate, patients)
        for steps in (0, 30)
    )
    assert after.max(axis=1).mean() > before.max(axis=1).mean()


def test_adacontrasts_diversity_loss_keeps_a_leaning_from_running_away(world, monkeypatch):
    patients = world.patients((100, 100), CLASS_AXIS)
    whole = world.adapt(patients, method="adacontrast").candidate
    monkeypatch.setattr(adacontrast, "entropies", lambda log_probabilities: 0)
    without = world.adapt(patients, method="adacontrast").candidate
    assert accuracy(whole, patients) > accuracy(without, patients) + 0.02


def test_with_every_part_off_nothing_changes(world):
    patients = world.patients((20, 20), NEW_STYLE)
    adapted = world.adapt(patients, recentre=False, prototypes=0, class_mix=False)
    assert (
        probabilities(adapted.candidate, patients) == probabilities(world.source, patients)
    ).all()
    assert adapted.outcome.verdict is Verdict.SHADOW


def test_too_few_patients_are_left_alone(world):
    adapted = world.adapt(world.patients((4, 3), NEW_STYLE))
    assert (adapted.pipeline, adapted.outcome.verdict) == (world.source, Verdict.UNAVAILABLE)


def test_a_large_site_adapts_on_a_sample(world, monkeypatch):
    monkeypatch.setattr(site, "MOST_TO_ADAPT", 100)
    patients = world.patients((500, 500), NEW_STYLE)
    assert world.gain(world.adapt(patients).pipeline, patients) > 0.1


@pytest.fixture(scope="module")
def rare_class_scores(world):
    """Before and after adapting, for patients whom the adapter never saw."""
    pipeline = world.adapt(world.patients((80, 20), NEW_STYLE)).pipeline
    later = world.patients((8000, 2000), NEW_STYLE, seed=1)
    return [
        replace(Scores.of(probabilities(one, later)), labels=later.cohort.labels)
        for one in (world.source, pipeline)
    ]


def rare_class_coverage(calibrated, predicted):
    rng = np.random.default_rng(12)
    study = Study(classes=[0, 1], calibration={"alpha": 0.05, "guarantee": "class"})
    floors = federation_floors(np.zeros((2, BINS), np.int64), sites=0, alpha=0.05)
    coverages = []
    for _ in range(500):
        calibration, test = rng.choice(10_000, (2, 200), replace=False)
        sets = conformalize(calibrated.take(calibration), study, floors).predict(
            predicted.take(test)
        )
        coverages.append(sets.sets[predicted.labels[test] == 1, 1].mean())
    return np.mean(coverages)


def test_frozen_adaptation_keeps_a_rare_class_covered(rare_class_scores):
    _, after = rare_class_scores
    assert 0.945 <= rare_class_coverage(after, after) <= 0.975


def test_adapting_without_calibrating_again_is_caught(rare_class_scores):
    assert rare_class_coverage(*rare_class_scores) < 0.945
