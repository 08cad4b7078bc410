from types import SimpleNamespace

import numpy as np
import pytest
import torch

from sitecal_client.adaptation.adapter import Adapter
from sitecal_client.adaptation.causal import fit_adapter, interventions
from sitecal_client.adaptation.patients import adaptation_patients
from sitecal_client.cases.cohort import build_cohort
from sitecal_client.cases.splits import assign_splits
from sitecal_client.cases.table import read_cases
from sitecal_client.release.probabilities import patient_probabilities
from sitecal_client.training.task import BagTask, Standardiser
from sitecal_shared.conformal.calibration import conformalize
from sitecal_shared.conformal.federation import federation_floors
from sitecal_shared.conformal.grid import BINS
from sitecal_shared.conformal.patients import Scores
from sitecal_shared.roles import Role
from sitecal_shared.settings.adaptation import AdaptationSettings
from sitecal_shared.settings.model import ModelSettings
from sitecal_shared.study import Study
from sitecal_shared.style import StyleSpace
from tests.small_study import quick_study, read_table

# Dimension 0 holds the class and dimension 1 the style.
SPACE = StyleSpace(np.zeros(2), np.array([[0.0], [1.0]]), np.array([1.0]))


class StyleBiasedHead(torch.nn.Module):
    """Exact for classes 2 apart, but for a leaning on style."""

    def forward(self, batch):
        logit = 2 * batch.tiles[:, 0] + 1.5 * batch.tiles[:, 1]
        return torch.stack([torch.zeros_like(logit), logit], dim=1)


def shifted_site(rng, patients):
    """One tile for each patient, a fifth of them in class 1, at a site of another style."""
    labels = (rng.random(patients) < 0.2).astype(np.int64)
    tiles = np.c_[rng.normal(2 * labels - 1), rng.normal(1.5, 0.3, patients)].astype(np.float16)
    store = SimpleNamespace(tiles=tiles, offsets=np.arange(patients + 1), width=2)
    task = BagTask(
        store,
        [[row] for row in range(patients)],
        Standardiser(np.zeros(2), np.ones(2)),
        model=ModelSettings(),
        classes=2,
        device=torch.device("cpu"),
    )
    return task, labels


def adapted(task, rows, seed=0, **settings):
    given = AdaptationSettings(**settings)
    arrays = fit_adapter(
        task, StyleBiasedHead(), rows, SPACE, given, temperature=1, bias=np.zeros(2), seed=seed
    )
    return Adapter.from_arrays(arrays)


def probabilities(task, rows, adapter):
    return patient_probabilities(task.score(StyleBiasedHead(), rows, adapter=adapter))


def test_the_adapter_starts_as_the_identity_and_follows_its_formula():
    rng = np.random.default_rng(0)
    centre, directions = rng.normal(size=6), np.linalg.qr(rng.normal(size=(6, 2))).Q
    adapter = Adapter.identity(StyleSpace(centre, directions, np.ones(2)))
    tiles = torch.tensor(rng.normal(size=(5, 6)), dtype=torch.float32)
    assert torch.equal(adapter(tiles), tiles)

    gamma, g, b = (rng.normal(size=size).astype(np.float32) for size in (6, 2, 6))
    theta = {"content_gain": gamma, "style_gain": g, "shift": b}
    style = (tiles.numpy() - centre) @ directions
    content = tiles.numpy() - centre - style @ directions.T
    expected = centre + (1 + gamma) * content + ((1 + g) * style) @ directions.T + b
    found = Adapter.from_arrays(adapter.arrays() | theta)(tiles).detach().numpy()
    assert found == pytest.approx(expected, abs=1e-5)


def test_interventions_move_style_alone_to_a_neighbours_or_a_random_sites():
    rng = np.random.default_rng(0)
    batch = shifted_site(rng, 400)[0].sample(np.arange(400), None, rng)
    moved = (batch.tiles + interventions(Adapter.identity(SPACE), batch, SPACE, rng)).numpy()
    assert (moved[:, :, 0] == batch.tiles[:, 0].numpy()).all()
    for swapped in moved[:2, :, 1]:
        assert np.sort(swapped) == pytest.approx(np.sort(batch.tiles[:, 1]), abs=1e-5)
        assert swapped != pytest.approx(batch.tiles[:, 1].numpy())
    assert (moved[2:, :, 1].mean(), moved[2:, :, 1].std()) == pytest.approx((0, 1), abs=0.1)


def test_the_causal_term_recovers_accuracy_lost_to_style():
    task, labels = shifted_site(np.random.default_rng(0), 4000)
    own, later = np.arange(200), np.arange(200, 4000)

    def accuracy(adapter):
        return (probabilities(task, later, adapter).argmax(axis=1) == labels[later]).mean()

    causal, entropy_only = adapted(task, own), adapted(task, own, causal_weight=0)
    assert accuracy(causal) > max(accuracy(None), accuracy(entropy_only)) + 0.05


def rare_class_coverage(*, calibrate_again):
    rng = np.random.default_rng(12)
    study = Study(classes=[0, 1], calibration={"alpha": 0.05, "guarantee": "class"})
    floors = federation_floors(np.zeros((2, BINS), np.int64), sites=0, alpha=0.05)
    coverages = []
    for seed in range(10):
        task, labels = shifted_site(rng, 100 + 50 * 400)
        adapter, rows = adapted(task, np.arange(100), seed), np.arange(100, len(labels))
        before, after = (
            Scores.of(probabilities(task, rows, a), labels[rows]) for a in (None, adapter)
        )
        for calibration, test in np.arange(len(rows)).reshape(50, 2, 200):
            seen = (after if calibrate_again else before).take(calibration)
            sets = conformalize(seen, study, floors).predict(after.take(test)).sets
            coverages.append(sets[after.labels[test] == 1, 1].mean())
    return np.mean(coverages)


def test_frozen_adaptation_keeps_a_rare_class_covered():
    assert 0.945 <= rare_class_coverage(calibrate_again=True) <= 0.975


def test_adapting_without_calibrating_again_is_caught():
    assert rare_class_coverage(calibrate_again=False) < 0.945


@pytest.mark.parametrize(
    ("role", "splits"),
    [(Role.TRAIN, {"train"}), (Role.CALIBRATE, {"predict"}), (Role.PREDICT, {"predict"})],
)
def test_no_tuning_calibration_or_test_patient_is_adapted_on(cohort, role, splits):
    cases = read_table(cohort[0])
    cases.loc[cases["site"] == "South", "label"] = ""
    patients = build_cohort(read_cases(cases, groups=["sex"]), quick_study())
    assignment = assign_splits(patients, key=b"key", fewest_to_calibrate=9, role=role)
    rows = adaptation_patients(patients, assignment, b"key")
    assert set(assignment.splits[rows]) == splits
