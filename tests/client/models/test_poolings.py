"""What every pooling promises, against textbook models in float64."""

from dataclasses import replace

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.nn import functional

from sitecal_client.models import dilated, nystrom
from sitecal_client.models.batch import Batch, Origin
from sitecal_client.models.head import build_head
from sitecal_client.models.ops import Ops
from sitecal_client.models.pretrained import FOLDER_VARIABLE
from sitecal_client.training.stepper import cpu_noise, gradient_and_loss
from sitecal_shared.settings.model import ModelSettings
from sitecal_shared.settings.output import OUTPUTS
from tests.client.models import reference, textbook
from tests.client.models.names import OF_EMBEDDINGS

WIDTH = 24
STATE = textbook.random_checkpoint(WIDTH)
# Small, so that short bags reach the landmarks and fill several segments.
LANDMARKS, PATTERNS = 16, ((16, 1), (24, 2), (32, 4), (48, 8), (1024, 16))
LENGTHS = [1, 40, 2, 7, 9, 10, 15, 16, 37, 70]

every_pooling = pytest.mark.parametrize("name", OF_EMBEDDINGS)


@pytest.fixture
def head_of(tmp_path, monkeypatch):
    monkeypatch.setattr(nystrom, "LANDMARKS", LANDMARKS)
    monkeypatch.setattr(dilated, "PATTERNS", PATTERNS)
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
    pinned = {"sha256": textbook.save_checkpoint(tmp_path, STATE), "layers": 2}

    def build(name, classes=3, trained_layers=1, **model):
        if name == "slide-encoder":
            model["slide_encoder"] = pinned | {"trained_layers": trained_layers}
        return build_head(ModelSettings(head=name, **model), width=WIDTH, classes=classes, seed=0)

    return build


def batch_of(lengths, padding=0):
    generator = torch.Generator().manual_seed(0)
    bag = torch.arange(len(lengths) + 1).repeat_interleave(torch.tensor([*lengths, padding]))
    tiles, styles = torch.randn(2, len(bag) + 1, WIDTH, generator=generator)
    places = torch.randint(200, (len(bag), 2), generator=generator).float()
    mean, scale = torch.rand(2, WIDTH, generator=generator) + 0.5
    return Batch(tiles[1:] + styles[bag], bag, len(lengths), origin=Origin(places, mean, scale))


def doubled(module):
    return {name: p.detach().double().requires_grad_() for name, p in module.named_parameters()}


def expected_vectors(name, weights, batch):
    rows = []
    for own in (batch.bag == bag for bag in range(batch.size)):
        tiles = batch.tiles[own].double()
        if name == "slide-encoder":
            places, mean, scale = batch.origin
            state = {key: value.double() for key, value in STATE.items()}
            state |= {textbook.checkpoint_name(key): value for key, value in weights.items()}
            raw = tiles * scale + mean
            rows.append(textbook.slide_encoder(state, raw, places[own], 2, PATTERNS))
        elif name == "transmil":
            rows.append(textbook.transmil(weights, tiles, nystrom.LANDMARKS)[0])
        elif name == "linear":
            rows.append(tiles.mean(0))
        elif name == "mean":
            rows.append(textbook.linear(weights, "project", tiles).relu().mean(0))
        else:
            hidden, scores = textbook.attended(weights, tiles)
            rows.append(scores.softmax(0) @ hidden)
    return torch.stack(rows)


def assert_as_textbook(name, pooling, batch):
    with torch.no_grad():
        expected = expected_vectors(name, doubled(pooling), batch).float()
        torch.testing.assert_close(pooling(batch), expected, atol=1e-4, rtol=1e-4)


def assert_textbook_gradients(name, head, lengths, *, subtyping=True, dtype=torch.float32):
    batch, classes = batch_of(lengths, padding=5), head.architecture[2]
    labels, shares = torch.arange(batch.size) % classes, torch.linspace(0.5, 2, batch.size)
    targets = functional.one_hot(labels, classes) * shares[:, None]
    result = gradient_and_loss(head, batch.with_tiles(batch.tiles.to(dtype)), targets)

    weights, output = doubled(head.pooling), doubled(head.output)
    logits = functional.linear(expected_vectors(name, weights, batch), *output.values())
    losses = functional.cross_entropy(logits, labels, reduction="none")
    for bag in range(batch.size) if name == "clam" else ():
        tiles = batch.tiles[batch.bag == bag].double()
        losses[bag] += 0.3 / 0.7 * textbook.instance_loss(weights, tiles, labels[bag], subtyping)
    loss = (losses * shares).sum()
    gradients = torch.autograd.grad(loss, [*weights.values(), *output.values()])
    in_loss, in_gradient = (1e-5, 1e-3) if dtype == torch.float32 else (0.01, 0.1)
    assert result[-1].item() == pytest.approx(loss.item(), rel=in_loss)
    assert reference.worst_error(result[:-1], gradients) < in_gradient


@every_pooling
@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(lengths=st.lists(st.integers(1, 60), min_size=1, max_size=5), padding=st.integers(0, 9))
def test_t9_neighbours_and_padding_change_nothing(head_of, name, lengths, padding):
    assert_as_textbook(name, head_of(name).pooling, batch_of(lengths, padding))


@every_pooling
def test_a_bag_in_pieces_is_the_same_bag(head_of, name):
    pooling, batch = head_of(name).pooling, batch_of([50])
    pieces = (
        Batch(batch.tiles[i], batch.bag[i], 1, origin=batch.origin._replace(places=places))
        for i in torch.arange(50).split([1, 40, 9])
        for places in [batch.origin.places[i]]
    )
    torch.testing.assert_close(pooling.pool_pieces(pieces), pooling(batch))


@every_pooling
def test_no_bags(head_of, name):
    pooling = head_of(name).pooling
    assert pooling(batch_of([])).shape == (0, pooling.features)


@every_pooling
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_loss_and_gradients_are_the_textbooks(head_of, name, dtype):
    assert_textbook_gradients(name, head_of(name), LENGTHS, dtype=dtype)


@pytest.mark.parametrize(
    ("classes", "setting", "subtyping"), [(2, None, False), (2, True, True), (3, False, False)]
)
def test_clams_subtyping_is_chosen_by_the_classes_unless_set(head_of, classes, setting, subtyping):
    head = head_of("clam", classes, subtyping=setting)
    assert_textbook_gradients("clam", head, LENGTHS, subtyping=subtyping)


@pytest.mark.parametrize("trained_layers", [0, 2])
def test_none_or_all_of_a_slide_encoders_layers_can_be_trained(head_of, trained_layers):
    head = head_of("slide-encoder", trained_layers=trained_layers)
    assert_textbook_gradients("slide-encoder", head, [20, 45])
    trained = {textbook.checkpoint_name(name) for name, _ in head.pooling.named_parameters()}
    unused = {"encoder.layer_norm.weight", "encoder.layer_norm.bias"}
    assert trained == (set(STATE) - unused if trained_layers else {"norm.weight", "norm.bias"})


def test_transmil_with_all_its_landmarks(head_of, monkeypatch):
    monkeypatch.setattr(nystrom, "LANDMARKS", 256)
    assert_as_textbook("transmil", head_of("transmil").pooling, batch_of([3, 225, 226, 50]))


@pytest.mark.parametrize("length", [1, 7, 40])
def test_transmils_map_is_its_class_tokens_attention(head_of, length):
    pooling, tiles = head_of("transmil").pooling, batch_of([length]).tiles
    _, cells = textbook.transmil(doubled(pooling), tiles.double(), LANDMARKS)
    expected = torch.stack([cells[tile::length].mean() for tile in range(length)]).float()
    torch.testing.assert_close(pooling.attention(tiles.split(5)), expected / expected.sum())


@pytest.mark.parametrize("name", sorted(set(OF_EMBEDDINGS) - {"slide-encoder"}))
def test_a_tiles_features_are_those_of_a_bag_of_one(head_of, name):
    pooling, batch = head_of(name).pooling, batch_of([1] * 5)
    expected = expected_vectors(name, doubled(pooling), batch).float()
    torch.testing.assert_close(pooling.tile_features(batch.tiles), expected)


@pytest.mark.parametrize(("name", "count"), [("clam", 3), ("transmil", 9), ("slide-encoder", 0)])
def test_hidden_layers_are_the_matrices_that_a_prediction_passes(head_of, name, count):
    pooling = head_of(name).pooling
    matrices = [layer.weight for layer in pooling.hidden_layers()]
    assert len(matrices) == count
    for matrix in matrices:
        assert torch.autograd.grad(pooling(batch_of([9]))[0, 0], matrix)[0].any()


@pytest.mark.parametrize("name", ["transmil", "slide-encoder"])
def test_a_transformers_dropout_has_its_own_setting(head_of, name):
    batch = batch_of([9, 30])
    noisy = replace(batch, ops=Ops(cpu_noise(0)))
    usual, without = head_of(name), head_of(name, transformer_dropout=0)
    assert not torch.allclose(usual(noisy), usual(batch))
    assert torch.equal(without(noisy), without(batch))


@pytest.mark.parametrize("name", sorted(set(OF_EMBEDDINGS) - {"linear"}))
@pytest.mark.parametrize("output", OUTPUTS)
def test_every_output_trains_every_weight_of_the_pooling(head_of, name, output):
    head, batch = head_of(name, output=output), replace(batch_of([3, 20]), ops=Ops(cpu_noise(0)))
    gradients = torch.autograd.grad(
        head.loss(batch, torch.eye(3)[:2]), [*head.parameters()], allow_unused=True
    )
    own = gradients[: len([*head.pooling.parameters()])]
    assert all(gradient.isfinite().all() and gradient.any() for gradient in own)


@every_pooling
@pytest.mark.parametrize("members", [1, 2])
def test_a_training_pass_reads_no_value_on_the_host(head_of, name, members):
    """A CUDA graph needs that. Tensors on the meta device have no values to read."""
    head, batch = head_of(name, members=members), batch_of([3, 9, 40], padding=5)
    blind = Batch(
        batch.tiles.to("meta"),
        batch.bag.to("meta"),
        batch.size,
        Ops(lambda shape: torch.empty(shape, dtype=torch.uint8, device="meta")),
        Origin(*(part.to("meta") for part in batch.origin)),
        head.pooling.grouping(batch),
    )
    result = gradient_and_loss(head.to("meta"), blind, torch.empty((3, 3), device="meta"))
    head.constrain()
    head.pooling.tile_features(blind.tiles)  # the causal loss takes these
    assert result.shape == (sum(p.numel() for p in head.parameters()) + 1,)
