"""Patients' and tiles' uncertainty and out-of-domain scores, from a pipeline."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import entropy

from sitecal_client.models.batch import Batch
from sitecal_client.models.weights import flat_weights
from sitecal_client.release.pipeline import Pipeline
from sitecal_client.training import bag_task
from sitecal_client.uncertainty import domain
from sitecal_client.uncertainty.posterior import SWAG, local_posterior, with_posterior
from sitecal_client.uncertainty.tiles import tile_attention, tile_uncertainty
from sitecal_shared.settings.output import OUTPUTS
from tests.client.training.cohort import Cohort

COHORT = Cohort([9, 3, 50, 1, 12])
PATIENTS = [[0, 1], [2], [3], [4]]
EVERYONE = np.arange(len(PATIENTS))
MODELS = [*({"output": name} for name in OUTPUTS), {"members": 3}, {"swag_rounds": 3, "draws": 4}]


def frozen(patients=PATIENTS, **model):
    task = COHORT.task(patients=patients, surest_tiles=4, **model)
    head = task.model(1)
    weights, posterior = flat_weights(head), local_posterior(task, head, np.arange(2))
    if "swag_rounds" in model:
        posterior[SWAG] = np.random.default_rng(0).normal(0, 0.05, (3, len(weights))).astype("f")
    pipeline = Pipeline(
        extraction=COHORT.store.record,
        classes=("a", "b"),
        model=head.architecture[0],
        weights=weights,
        **vars(COHORT.standardiser),
        temperature=0.5,
        bias=np.array([0.2, 0]),
        ood_matrix=np.eye(16),
        posterior=posterior,
    )
    return task, pipeline


def assessed(task, pipeline, patients):
    means = np.zeros((len(patients), 16))
    return pipeline.assess(task, patients, means, also=("probability", "uncertainty"))


def numbers(found):
    return np.c_[found.probabilities, found.epistemic, found.aleatoric, *found.ood.values()]


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_no_number_depends_on_order_company_or_the_size_of_a_batch(model, monkeypatch):
    task, pipeline = frozen(**model)
    together = numbers(assessed(task, pipeline, EVERYONE))
    assert (together[:, 2] > 0).all() == pipeline.model.has_epistemic
    monkeypatch.setattr(bag_task, "tiles_at_once", lambda device, width: 16)
    monkeypatch.setattr(domain, "ROWS_AT_ONCE", 5)
    task = frozen(**model)[0]
    for patients in ([3, 1, 0, 2], [1], []):
        found = assessed(task, pipeline, np.array(patients, dtype=np.int64))
        assert numbers(found) == pytest.approx(together[patients], abs=1e-5)


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_the_scores_are_made_of_the_tiles_that_the_map_shows(model):
    task, pipeline = frozen(**model)
    own = COHORT.standardised()[:12]
    tiles, has_epistemic = tile_uncertainty(pipeline, lambda: own.split(5))
    assert has_epistemic == pipeline.model.has_epistemic
    uncertainty = tiles.epistemic
    if pipeline.model.output == "sngp":
        head = with_posterior(pipeline.head(task), pipeline.posterior)
        alone = head.pooling(Batch(own, torch.arange(12), 12))
        uncertainty = head.output.predict(alone).distance.detach().numpy()
    ood = assessed(task, pipeline, EVERYONE).ood
    assert ood["probability"][0] == pytest.approx(1 - tiles.probabilities.max(1).mean(), abs=1e-5)
    assert ood["uncertainty"][0] == pytest.approx(np.sort(uncertainty)[:4].mean(), abs=1e-5)
    assert tile_attention(pipeline, lambda: own.split(5)).sum() == pytest.approx(1)


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_a_tile_reads_as_a_slide_of_that_one_tile(model):
    task, pipeline = frozen(**model)
    tile, _ = tile_uncertainty(pipeline, lambda: [COHORT.standardised()[62:63]])
    for name, expected in vars(tile).items():
        found = vars(assessed(task, pipeline, np.array([2])))[name]
        assert found == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("model", [m for m in MODELS if m.get("output") != "sngp"], ids=str)
def test_the_total_is_the_entropy_of_the_reported_probabilities_however_cold(model):
    task, pipeline = frozen(**model)
    found = assessed(task, replace(pipeline, temperature=1 / 8), EVERYONE)
    assert found.total == pytest.approx(entropy(found.probabilities, axis=1))


def test_by_default_no_tile_is_judged_alone(monkeypatch):
    task, pipeline = frozen()
    monkeypatch.setattr(domain.TileScores, "__call__", None)
    assert set(pipeline.assess(task, EVERYONE, np.zeros((4, 16))).ood) == {"mahalanobis"}


def test_an_ensembles_members_learn_apart_and_their_probabilities_are_averaged():
    head = COHORT.task(members=3).model(0)
    batch, targets = Batch(COHORT.standardised()[:6], torch.arange(6) // 3, 2), torch.eye(2)
    members = zip(head.pooling.members, head.output.members, strict=True)
    each = torch.stack([output(pooling(batch)).softmax(1) for pooling, output in members])
    assert each.std(0).min() > 0.001
    torch.testing.assert_close(head(batch).softmax(1), each.mean(0))
    torch.testing.assert_close(head.loss(batch, targets), -(each.log() * targets).sum() / 3)


def test_swag_draws_have_the_mean_and_covariance_that_the_rounds_give():
    head = Cohort([1], width=2).task(head="linear", swag_rounds=4, draws=128).model(0)
    mean = flat_weights(head)
    rounds = np.random.default_rng(0).normal(size=(4, len(mean)))
    deviations = (rounds - rounds.mean(axis=0)).astype(np.float32)
    members = with_posterior(head, {SWAG: deviations}).output.members
    drawn = np.stack([flat_weights(member) for member in members])
    covariance = np.cov(rounds.T)
    expected = (covariance + np.diag(np.diag(covariance))) / 2
    assert drawn.mean(axis=0) == pytest.approx(mean, abs=1e-5)
    assert np.trace(np.cov(drawn.T)) == pytest.approx(np.trace(expected), rel=0.1)
    assert np.linalg.norm(np.cov(drawn.T) - expected) < 0.25 * np.linalg.norm(expected)
