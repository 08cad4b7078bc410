"""Small synthetic cohorts, held in memory."""

import numpy as np
import torch

from sitecal_client.bags.store import BagStore
from sitecal_client.training.bag_task import BagTask
from sitecal_client.training.task import Standardiser
from sitecal_shared.extraction import ExtractionRecord, FeatureSpace
from sitecal_shared.settings.model import ModelSettings

CPU = torch.device("cpu")


class Cohort:
    """Slide i has class i % 2, which shows in its first dimension. Values are far from zero."""

    def __init__(self, lengths, width=16):
        rng = np.random.default_rng(0)
        self.lengths, self.slides = list(lengths), np.arange(len(lengths))
        self.labels = self.slides % 2
        values = rng.standard_normal((sum(lengths), width), dtype=np.float32)
        values += rng.normal(0, 0.5, (len(lengths), width)).astype(np.float32).repeat(lengths, 0)
        values[:, 0] += 3 * self.labels.repeat(lengths)
        self.standardiser = Standardiser(rng.uniform(20, 40, width), rng.uniform(0.5, 2, width))
        tiles = (values * self.standardiser.scale + self.standardiser.mean).astype(np.float16)
        tiles.flags.writeable = False
        unused = np.zeros((len(lengths), width))
        record = ExtractionRecord(space=FeatureSpace(width=width))
        names = tuple(map(str, self.slides))
        offsets = np.cumsum([0, *lengths])
        means = np.add.reduceat(tiles, offsets[:-1], dtype=float) / np.diff(offsets)[:, None]
        self.store = BagStore(names, tiles, offsets, means, unused, record)

    def standardised(self):
        mean, scale = self.standardiser.mean, self.standardiser.scale
        return torch.tensor((self.store.tiles - mean) / scale, dtype=torch.float32)

    def task(self, device=CPU, patients=None, **model):
        patients = self.slides[:, None].tolist() if patients is None else patients
        settings = ModelSettings(**model)
        return BagTask(
            self.store, patients, self.standardiser, model=settings, classes=2, device=device
        )
