from functools import partial

import numpy as np
import pytest
import torch

from sitecal_client.elimination.filter import JUDGE, filtered
from sitecal_client.models.weights import flat_weights, load_flat_weights
from sitecal_client.pixels.interventions import StainInterventions
from sitecal_client.pixels.normalisation import running_statistics
from sitecal_client.pixels.pooling import TileBatch
from sitecal_client.pixels.saliency import grad_cam
from sitecal_client.pixels.store import pack_images
from sitecal_client.pixels.task import TileTask
from sitecal_client.training.hardware import best_device
from sitecal_client.training.probabilities import patient_probabilities
from sitecal_client.training.trainer import LocalTrainer
from sitecal_shared.extraction import ExtractionRecord, FeatureSpace
from sitecal_shared.study import Study
from tests.client.pixels.patches import CLASSES, patch

LENGTHS, PATIENTS = (3, 7, 2, 5), ((0, 1), (2,), (3,))
EVERYONE = np.arange(len(PATIENTS))


class Unchanging:
    def fingerprint(self, slide):
        return b""


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    rng = np.random.default_rng(0)
    return pack_images(
        Unchanging(),
        list("0123"),
        tmp_path_factory.mktemp("store"),
        decode=lambda slide: [
            np.stack([patch(CLASSES[n % 2], rng) for n in range(LENGTHS[int(slide)])])
        ],
        recipe="",
        record=ExtractionRecord(space=FeatureSpace(width=12)),
        small=False,
    )


def study_and_task(store, **model):
    backbone = {"name": "test_resnet", "pixels": 32}
    study = Study(classes=CLASSES, model={"head": "tile", "backbone": backbone, **model})
    augmentation = study.training.augmentation
    return study, TileTask(store, PATIENTS, model=study.model, classes=2, augmentation=augmentation)


def tiles_of(store, slide):
    return torch.tensor(store.bag(slide)).permute(0, 3, 1, 2).float().to(best_device())


def trainer_of(study, task):
    settings = study.training.model_copy(update={"tiles": 2, "precision": "float32"})
    interventions = StainInterventions.of(study.adaptation)
    trainer = LocalTrainer(task, EVERYONE, np.array([0, 1, 0]), np.ones(2), settings, interventions)
    fixed = {"steps": 2, "batch_size": 3, "learning_rate": 0.01, "correction": None}
    return partial(trainer.run, flat_weights(task.model(1)), optimiser=None, **fixed)


@pytest.mark.parametrize(
    "model",
    [{}, {"output": "mc-dropout"}, {"output": "sngp"}, {"output": "vbll"}, {"members": 2}],
    ids=str,
)
def test_probabilities_are_averaged_from_tiles_to_slides_to_patients(store, model):
    study, task = study_and_task(store, **model)
    head = task.model(0)
    load_flat_weights(head, trainer_of(study, task)(seed=0).weights)
    with torch.no_grad():
        latent = (head.pooling(TileBatch.singly(tiles_of(store, slide))) for slide in range(4))
        slides = np.array(
            [head.output.predict(own).logits.softmax(1).mean(0).cpu() for own in latent]
        )
    expected = [slides[list(own)].mean(axis=0) for own in PATIENTS]
    np.testing.assert_allclose(
        patient_probabilities(task.score(head, EVERYONE)), expected, atol=1e-5
    )


def test_a_slides_tiles_share_its_weight_in_the_loss():
    batch = TileBatch(torch.zeros(3, 3, 1, 1), torch.tensor([0, 0, 1]), 2)
    assert batch.row_targets(torch.tensor([[1.0, 0], [0, 3]])).tolist() == [
        [0.5, 0],
        [0.5, 0],
        [0, 3],
    ]


def test_a_round_depends_on_its_arguments_alone_and_carries_the_running_statistics(store):
    study, task = study_and_task(store)
    run = trainer_of(study, task)
    first, other, again = (run(seed=seed).weights for seed in (0, 1, 0))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    head = task.model(1)
    before = running_statistics(head)[0].detach().clone()
    load_flat_weights(head, first)
    assert (running_statistics(head)[0] - before).abs().median() > 0.01


def test_a_filter_drops_the_tiles_of_a_cluster_in_its_judges_latent_space(store):
    study, task = study_and_task(store)
    judge, rng = trainer_of(study, task)(seed=0).weights, np.random.default_rng(0)
    (batch,) = task.judged_by(judge).tile_vectors(np.array([2]), 5, rng)
    vectors = batch.tiles.cpu().numpy()
    arrays = {"dropped": vectors[1::2], "kept": vectors[::2], JUDGE: judge}
    arrays |= {"cutoff": np.zeros(1, np.float32), "fewest": np.ones(1, np.float32)}
    kept = filtered(task, arrays).sample(np.array([2]), None, rng)
    assert torch.equal(kept.tiles, tiles_of(store, 3)[::2])


def test_grad_cam_lies_where_the_evidence_is(store):
    backbone = {"name": "test_resnet", "pixels": 128}
    head = study_and_task(store, backbone=backbone)[1].model(0)
    for weights in (one for one in head.parameters() if one.ndim == 4):
        weights.data.abs_()  # it then responds to brightness
    head.output.weight.data.copy_(torch.tensor([[-1.0], [1.0]]))
    tiles = torch.zeros(2, 3, 128, 128, device=best_device())
    tiles[0, :, :32, :32] = tiles[1, :, 96:, 96:] = 255
    top, bottom = grad_cam(head, tiles, np.array([1, 1]))
    assert top[:32, :32].mean() > 0.5 > top[64:, 64:].mean()
    assert bottom[96:, 96:].mean() > 0.5 > bottom[:64, :64].mean()
