"""The usual ABMIL training loops, with sitecal's layer sizes and dropout.

A, as CLAM and TRUECAM: one whole float32 bag a step, read from its .h5 file.
B, as STAMP: 64 bags of 512 sampled tiles a step, each read from its float16 .h5 file.
"""

from importlib.util import find_spec

import h5py
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

SAMPLED_BAGS, SAMPLED_TILES = 64, 512


def projection(width, hidden):
    return nn.Sequential(nn.Dropout(0.1), nn.Linear(width, hidden), nn.ReLU(), nn.Dropout(0.25))


class Classifier(nn.Module):
    def loss(self, bags, labels):
        return functional.cross_entropy(self(bags), labels)


class PlainAbmil(Classifier):
    def __init__(self, width, hidden, attention):
        super().__init__()
        self.project = projection(width, hidden)
        self.content = nn.Sequential(nn.Linear(hidden, attention), nn.Tanh(), nn.Dropout(0.25))
        self.opening = nn.Sequential(nn.Linear(hidden, attention), nn.Sigmoid(), nn.Dropout(0.25))
        self.score = nn.Linear(attention, 1)
        self.output = nn.Linear(hidden, 2)

    def attend(self, bags):
        hidden = self.project(bags)
        return hidden, self.score(self.content(hidden) * self.opening(hidden)).softmax(1)

    def forward(self, bags):
        hidden, weights = self.attend(bags)
        return self.output((weights.mT @ hidden)[:, 0])


class TorchmilAbmil(Classifier):
    """It has no dropout inside its attention, so it does a little less work than the others."""

    def __init__(self, width, hidden, attention):
        from torchmil.models import ABMIL

        super().__init__()
        self.model = ABMIL((1, width), attention, gated=True, feat_ext=projection(width, hidden))
        self.model.classifier = nn.Linear(hidden, 2)

    def forward(self, bags):
        return self.model(bags)


MODELS = {"plain": PlainAbmil} | ({"torchmil": TorchmilAbmil} if find_spec("torchmil") else {})


class Bags(Dataset):
    def __init__(self, files, tiles):
        self.files, self.tiles = files, tiles

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        with h5py.File(self.files[index]) as file:
            bag = torch.from_numpy(file["features"][:])
        if self.tiles:
            bag = bag[torch.randperm(len(bag))[: self.tiles]]
            bag = functional.pad(bag, (0, 0, 0, self.tiles - len(bag)))
        return bag.float(), index % 2


def usual_loop(model, files, device, *, bags, tiles, workers):
    """A function that trains for one pass over `files`, and returns how many it saw."""
    model.to(device)
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4)
    loader = DataLoader(
        Bags(files, tiles), bags, shuffle=True, num_workers=workers, persistent_workers=workers > 0
    )

    def epoch():
        for batch, labels in loader:
            loss = model.loss(batch.to(device), labels.to(device))
            loss.item()
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
        return len(files)

    return epoch
