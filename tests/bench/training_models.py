"""Each head and output layer as it is usually trained, at sitecal's layer sizes and dropout.

Each model has `loss(bags, labels)`, for one whole float32 bag.
"""

import math
from importlib.util import find_spec

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm

from sitecal_client.models.batch import Batch, Origin
from sitecal_client.models.ops import Ops
from tests.bench.training_baselines import Classifier, PlainAbmil, projection


class PlainMean(Classifier):
    def __init__(self, project, hidden):
        super().__init__()
        self.project, self.output = project, nn.Linear(hidden, 2)

    def forward(self, bags):
        return self.output(self.project(bags).mean(1))


class PlainClam(PlainAbmil):
    def __init__(self, width, hidden):
        super().__init__(width, hidden, hidden // 2)
        self.instances = nn.ModuleList(nn.Linear(hidden, 2) for _ in range(2))

    def loss(self, bags, labels):
        hidden, weights = self.attend(bags)
        count = min(8, bags.shape[1])
        tiles = [weights.flatten().topk(count, largest=top).indices for top in (False, True)]
        logits = self.instances[labels.item()](hidden[0, torch.cat(tiles)])
        truth = torch.arange(2, device=bags.device).repeat_interleave(count)
        on_tiles = functional.cross_entropy(logits - functional.one_hot(truth), truth)
        on_bag = functional.cross_entropy(self.output((weights.mT @ hidden)[:, 0]), labels)
        return 0.7 * on_bag + 0.3 * on_tiles


class PlainNystrom(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.norm, self.qkv = nn.LayerNorm(hidden), nn.Linear(hidden, 3 * hidden, bias=False)
        self.near = nn.Conv2d(8, 8, (33, 1), padding=(16, 0), groups=8, bias=False)
        self.out = nn.Sequential(nn.Linear(hidden, hidden), nn.Dropout(0.1))

    def forward(self, tokens):
        _, count, hidden = tokens.shape
        landmarks = hidden // 2
        padded = functional.pad(self.norm(tokens), (0, 0, -count % landmarks, 0))
        q, k, v = self.qkv(padded).unflatten(2, (3, 8, -1)).permute(2, 0, 3, 1, 4)
        q = q / math.sqrt(hidden / 8)
        qs, ks = (part.unflatten(2, (landmarks, -1)).mean(3) for part in (q, k))
        a, eye = (qs @ ks.mT).softmax(-1), torch.eye(landmarks, device=q.device)
        z = a.mT / a.sum(-2).max()
        for _ in range(6):
            az = a @ z
            z = z @ (13 * eye - az @ (15 * eye - az @ (7 * eye - az))) / 4
        mixed = (q @ ks.mT).softmax(-1) @ z @ ((qs @ k.mT).softmax(-1) @ v) + self.near(v)
        return tokens + self.out(mixed.transpose(1, 2).flatten(2))[:, -count:]


class PlainTransMil(Classifier):
    def __init__(self, width, hidden):
        super().__init__()
        self.project = nn.Sequential(nn.Linear(width, hidden), nn.ReLU())
        self.token = nn.Parameter(torch.randn(1, 1, hidden))
        self.first, self.second = PlainNystrom(hidden), PlainNystrom(hidden)
        self.convolutions = nn.ModuleList(
            nn.Conv2d(hidden, hidden, size, padding=size // 2, groups=hidden) for size in (7, 5, 3)
        )
        self.output = nn.Sequential(nn.LayerNorm(hidden), nn.Linear(hidden, 2))

    def forward(self, bags):
        tiles, side = self.project(bags), math.ceil(math.sqrt(bags.shape[1]))
        tokens = self.first(torch.cat([self.token, tiles, tiles[:, : side**2 - bags.shape[1]]], 1))
        image = tokens[:, 1:].mT.unflatten(2, (side, side))
        image = sum((convolve(image) for convolve in self.convolutions), image)
        return self.output(self.second(torch.cat([tokens[:, :1], image.flatten(2).mT], 1))[:, 0])


class Torchmil(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def loss(self, bags, labels):
        return sum(self.model.compute_loss(labels, bags)[1].values())


def torch_noise(device):
    return Ops(lambda shape: torch.randint(256, shape, dtype=torch.uint8, device=device))


class WithOutput(PlainAbmil):
    """sitecal's output layer on the plain ABMIL, with PyTorch's spectral normalisation for SNGP."""

    def __init__(self, width, head):
        super().__init__(width, head.pooling.features, head.pooling.score.in_features)
        if head.spectral is not None:
            for layer in (self.project[1], self.content[0], self.opening[0], self.score):
                spectral_norm(layer)
        self.output = head.output

    def loss(self, bags, labels):
        hidden, weights = self.attend(bags)
        targets = functional.one_hot(labels, 2).float()
        return self.output.loss((weights.mT @ hidden)[:, 0], targets, torch_noise(bags.device))


class OwnSlideEncoder(nn.Module):
    """sitecal's model in the usual loop. Its makers' code needs flash-attn, and half precision."""

    def __init__(self, head):
        super().__init__()
        self.head = head

    def loss(self, bags, labels):
        numbers, ones = torch.arange(bags.shape[1], device=bags.device), bags.new_ones(1)
        origin = Origin(torch.stack([numbers % 128, numbers // 128], 1).float(), 0 * ones, ones)
        batch = Batch(bags[0], 0 * numbers, 1, torch_noise(bags.device), origin)
        return self.head.loss(batch, functional.one_hot(labels, 2).float())


def usual_models(head):
    """By name, the baselines for one of sitecal's heads."""
    (settings, width, _), hidden = head.architecture, head.pooling.features
    plain = {
        "abmil": lambda: WithOutput(width, head),
        "clam": lambda: PlainClam(width, hidden),
        "transmil": lambda: PlainTransMil(width, hidden),
        "mean": lambda: PlainMean(projection(width, hidden), hidden),
        "linear": lambda: PlainMean(nn.Identity(), hidden),
        "slide-encoder": lambda: OwnSlideEncoder(head),
    }
    models = {"plain": plain[settings.head]()}
    if find_spec("torchmil") and settings.head in ("clam", "transmil"):
        models["torchmil"] = Torchmil(_torchmil(settings.head, width, hidden))
    return models


def _torchmil(name, width, hidden):
    from torchmil.models import CLAM_SB, TransMIL

    if name == "clam":
        project = projection(width, hidden)
        return CLAM_SB((1, width), hidden // 2, k_sample=8, gated=True, feat_ext=project)
    project = nn.Sequential(nn.Linear(width, hidden), nn.ReLU())
    return TransMIL((1, width), hidden, n_heads=8, dropout=0.1, feat_ext=project)
