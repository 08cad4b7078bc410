from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from sitecal_client.cases.table import read_cases
from sitecal_client.models.ops import Ops
from sitecal_client.segmentation.decoder import _resized
from sitecal_client.segmentation.folder import MaskFolder
from sitecal_client.segmentation.maps import draw_maps
from sitecal_client.segmentation.store import pack_regions
from sitecal_client.segmentation.task import MaskTask
from sitecal_client.training.hardware import Arithmetic
from sitecal_client.training.stepper import cpu_noise
from sitecal_shared.errors import SitecalError
from sitecal_shared.settings.images import AugmentationSettings
from sitecal_shared.settings.model import ModelSettings
from tests.client.segmentation.glands import SETTINGS, write_glands

TARGETS = torch.tensor([[0, 0.25], [0, 0.75]])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("glands")
    frame = read_cases(write_glands(folder, {"North": {"train": 2}}), masks=True)
    return pack_regions(MaskFolder(folder, frame), list(frame["slide"]), folder / "store")


def task_of(store, **changes):
    model, turning = ModelSettings(**SETTINGS["model"] | changes), AugmentationSettings(jpeg=0)
    return MaskTask(
        store, [[0, 1], [2]], model=model, augmentation=turning, device=torch.device("cpu")
    )


def crops_of(task, crops, dtype=torch.float32):
    (batch,) = task.batches([np.arange(2)], crops, np.random.default_rng(0), Arithmetic(dtype))
    return batch


def test_masks_turn_with_their_crops_and_each_patient_keeps_their_weight(store):
    batch = crops_of(task_of(store), 16)
    assert ((batch.tiles[:, :1] < 190) == (batch.masks > 0.5)).float().mean() > 0.9
    weights = batch.row_targets(TARGETS).view(2, -1).sum(dim=1)
    assert torch.allclose(weights, TARGETS[:, 1])


@pytest.mark.parametrize(
    "changes",
    [
        {"output": "softmax"},
        {"output": "mc-dropout"},
        {"output": "sngp", "random_features": 16},
        {"members": 2},
        {"backbone": {"name": "test_vit", "pixels": 32}, "decoder": {"width": 8}},
    ],
    ids=str,
)
def test_any_output_layer_and_a_transformer_train_and_draw(changes, store):
    task = task_of(store, **changes)
    head, batch = task.model(0), crops_of(task, 1, torch.bfloat16)
    head.loss(replace(batch, ops=Ops(cpu_noise(0))), TARGETS).backward()
    first = next(part for name, part in head.named_parameters() if "network" in name)
    assert first.grad.isfinite().all() and first.grad.any()
    maps = draw_maps(head, task.windows, np.array(store.bag(0)[0]), 1)
    assert maps.mask().shape == (40, 51)
    assert (maps.mean("epistemic") > 0) == (changes.get("output") not in ("softmax", "sngp"))


def test_stages_that_are_not_read_do_not_travel(store):
    two, every = (task_of(store, decoder={"stages": n}).model(0).pooling for n in (2, None))
    sizes = [sum(part.numel() for part in one.backbone.parameters()) for one in (two, every)]
    assert sizes[0] < sizes[1] / 4


def test_an_odd_window_is_refused(store):
    with pytest.raises(SitecalError, match="even"):
        task_of(store, backbone={"name": "test_resnet", "pixels": 33}).model(0)


def test_resizing_is_bilinear():
    maps = torch.randn(2, 3, 5, 5, generator=torch.Generator().manual_seed(0))
    expected = functional.interpolate(maps, 9, mode="bilinear")
    assert torch.allclose(_resized(maps, expected), expected, atol=1e-6)
